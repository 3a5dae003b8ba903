"""Import chains from Oracle's DBMS_SCHEDULER scripts, and export them as such scripts. This package does no I/O."""
