CREATE TABLE payments (id integer, amount numeric);
CREATE TABLE balance AS SELECT 0 AS payments;
CREATE TRIGGER shut BEFORE INSERT ON payments WHEN new.id = 4 BEGIN SELECT RAISE(ABORT, 'shut'); END;
