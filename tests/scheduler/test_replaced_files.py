from tests.project import eventually

CHAIN = """
steps:
  arrive: {wait: {file: sales.csv}}
  load: {run: 'echo {{ 1 // 0 }}'}
rules: ['TRUE -> START arrive', 'arrive SUCCEEDED -> START load', 'load SUCCEEDED -> END', 'OTHERWISE -> END 1']
jobs: {j: {schedule: '@daily', restarts: 1, restart_delay: 1h}}
"""


def test_an_automatic_restart_warns_of_a_file_that_was_replaced(days, caplog):
    days.project.chain(CHAIN, "c")
    days.project.write("sales.csv", "old")
    days.at(0)
    days.until(1, lambda: days.log("CHAIN_RUN"))
    days.project.write("sales.csv", "corrected")
    days.at(1, seconds=7200)
    eventually(lambda: "run 2 of c: arrive is kept, but sales.csv changed" in caplog.text)
    assert "chainflow restart 1 --from arrive" in caplog.text
