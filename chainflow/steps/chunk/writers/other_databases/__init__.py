"""These modules write tables in MariaDB, MySQL, Oracle and SQL Server."""
