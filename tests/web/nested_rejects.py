"""Loads that skip items two levels down, and a walk through their rejects in a browser."""

from pathlib import Path

from tests.browser import press, shows

LOAD = """
params: {region: {type: str}}
steps:
  load:
    chunk:
      read: {csv: "{{ region }}.csv", header_line: 1}
      write: TARGET
      skip_limit: 100
rules: [TRUE -> START load, load COMPLETED -> END load.ERROR_CODE]
"""
REGIONS = """
steps:
  each: {chain: region, partition: {values: [north, south]}, params: {region: "{{ partition }}"}}
rules: [TRUE -> START each, each COMPLETED -> END each.ERROR_CODE]
"""
OUTER = """
params: {region: {type: str, default: own}}
steps:
  own:
    chunk: {read: {csv: own.csv}, write: TARGET, skip_limit: 5}
  all: {chain: regions}
  last: {shell: test -e mended}
rules: [TRUE -> START own, own COMPLETED -> START all, all COMPLETED -> START last, last COMPLETED -> END last.ERROR_CODE]
"""


def write_nested_loads(write, target='{jsonl: "{{ region }}.jsonl"}'):
    """`c` skips 1 item itself, and 60 and 2 two levels down. It fails at the end until the file `mended` is there."""
    for name, text in {"region": LOAD, "regions": REGIONS, "c": OUTER}.items():
        write(f"chains/{name}.yaml", text.replace("TARGET", target))
    for name, count in {"own": 1, "north": 60, "south": 2}.items():
        write(f"{name}.csv", "n,m\n1,2\n" + "".join(f"={name}({i}),2,extra\n" for i in range(count)))


def find_and_download(page, run=1):
    """Go from the overview to the failed run of `c`, through the pages of its rejects, and to an export."""
    press(page, "Runs")
    press(page, "Failed")
    page.locator("#runs .lead a").first.click()
    shows(page.locator("#rejects h2"), "Rejects 63")
    press(page, "all.each.load")
    press(page, "Next")
    shows(page.locator("#rejects"), "51 to 62 of 62")
    shows(page.locator("#rejects tbody"), "all.each[south].load")
    with page.expect_download() as started:
        press(page, "export as CSV")
    assert started.value.suggested_filename == f"rejects-{run}-all-each-load-export.csv"
    lines = Path(started.value.path()).read_text(encoding="utf-8-sig").splitlines()
    assert (len(lines), lines[-1].endswith("'=south(1),2,extra")) == (63, True)
