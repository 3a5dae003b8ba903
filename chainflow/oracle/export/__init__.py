"""Export a chain as a DBMS_SCHEDULER script."""
