CREATE TABLE t (id integer, name text);
CREATE TRIGGER closed BEFORE INSERT ON t WHEN new.id = 4 BEGIN SELECT RAISE(ABORT, 'closed'); END;
