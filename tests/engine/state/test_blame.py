from tests.project import step

PAYING = """
    steps:
      wire: {shell: 'echo no funds >&2; exit 1'}
      cheque: {run: 'true'}
      book: {shell: 'echo no ledger >&2; exit 7'}
      tidy: {run: 'true'}
      alert: {run: 'false'}
    rules: |
      TRUE -> START wire
      wire FAILED -> START cheque
      wire SUCCEEDED OR cheque SUCCEEDED -> START book
      book SUCCEEDED -> END
      book FAILED -> START tidy
      tidy COMPLETED -> START alert
      OTHERWISE -> END 1
"""


def test_a_nested_chain_blames_the_failure_that_its_rules_could_not_make_up_for(project):
    project.chain(PAYING, "pay")
    project.one_step({"chain": "pay"})
    assert step(project.json("run", "c", code=1), "s")["error"].startswith("book failed")
    again = project.json("restart", 1, code=1)
    assert step(step(again, "s")["nested"], "wire")["kept_from"] == 2
    assert step(again, "s")["error"].startswith("book failed")


def test_the_command_line_blames_the_same_step(project):
    project.chain(PAYING)
    result = project.cli("run", "c", code=1)
    assert "chainflow logs 1 book" in result.stdout
    assert result.stderr.index("book failed") < result.stderr.index("wire failed")
