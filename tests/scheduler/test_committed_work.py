def test_a_run_that_failed_after_a_commit_is_not_restarted(days, project):
    project.write("chainflow.yaml", project.read("chainflow.yaml") + "\nconnections: {db: 'sqlite:///d.db'}")
    days.job("restarts: 2", "{sql: 'CREATE TABLE t (a); COMMIT; SELECT * FROM absent', connection: db}")
    days.at(0)
    # The step has a process, whose result comes in only while the scheduler waits.
    days.until(1, lambda: days.scheduler.wait(days.midnight) or days.log("NOT_RESTARTED"))
    days.at(1, 50_000)
    assert days.started() == [1]
