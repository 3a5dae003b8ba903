import json

from tests.project import eventually
from tests.relay import Relay
from tests.scheduler.test_replaced_files import CHAIN


def configure(project, *places):
    servers = json.dumps({place.server: place.settings for place in places})
    project.write("chainflow.yaml", f"{project.read('chainflow.yaml')}\nfile_servers: {servers}")


def test_each_version_of_a_file_on_a_server_fires_once(days, project, remote):
    configure(project, remote)
    remote.put("in/a.csv", "1")
    days.job(
        "params: {name: '{{ trigger.stem }} {{ trigger.size }}'}",
        head="params: {name: {type: string}}",
        when=f"trigger: {{file: '{remote.url}/in/*.csv', steady: 0s, poll: 0.05s}}",
    )
    days.until(0, days.started)
    days.stop()
    remote.put("in/b.csv", "1")
    days.until(0, lambda: len(days.started()) == 2)
    remote.put("in/a.csv", "22")
    days.until(0, lambda: len(days.started()) == 3)
    names = [json.loads(params)["name"] for (params,) in project.sql("SELECT params FROM runs ORDER BY id")]
    assert (names, days.skipped()) == (["a 1", "b 1", "a 2"], {})


def test_a_trigger_s_dead_server_is_reported_once_and_its_files_fire_later(days, project, sftp):
    sftp.put("a.csv", "1")
    with Relay(sftp.port) as relay:
        relay.state, place = "down", sftp.through(relay.port)
        configure(project, place)
        days.job(when=f"trigger: {{file: '{place.url}/*.csv', steady: 0s, poll: 0.02s}}")
        days.until(0, lambda: relay.connections > 6 and days.queued_events())
        relay.state = "open"
        days.until(0, days.started)
    (entry,) = days.log("EVALUATION_ERROR")
    assert f"cannot look for {place.url}/*.csv: the server does not answer" in entry["additional_info"]
    assert days.queued_events() == ["missed"]


def test_a_dead_server_delays_no_other_wait_and_is_reported_until_it_is_back(days, project, sftp):
    def states():
        return dict(project.sql("SELECT chain_name, state FROM runs"))

    def note():
        return project.sql("SELECT note FROM run_steps WHERE note LIKE 'cannot look for%'")

    with Relay(sftp.port) as silent, Relay(sftp.port) as down:
        silent.state, down.state = "silent", "down"
        places = {"silent": sftp.through(silent.port), "down": sftp.through(down.port), "well": sftp}
        configure(project, *places.values())
        for name, url in {
            "local": project.root,
            **{name: place.url for name, place in places.items()},
        }.items():
            wait = f"{{wait: {{file: '{url}/a', poll: 0.02s}}}}"
            days.job(step=wait, head="notify: {stalled: ops}", chain=name, name=f"{name}_job")
        days.at(0)
        days.until(1, lambda: days.queued_events() == ["stalled"] and note())
        project.write("a", "")
        sftp.put("a", "")
        days.until(1, lambda: states()["local"] == states()["well"] == "SUCCEEDED")
        assert silent.connections == 1
        (sftp.folder / "a").unlink()
        down.state = "open"
        days.until(1, lambda: not note())
        sftp.put("a", "")
        days.until(1, lambda: states()["down"] == "SUCCEEDED")
        assert states()["silent"] == "RUNNING"


def test_an_automatic_restart_looks_at_the_server_with_its_settings(days, project, sftp, caplog):
    configure(project, sftp)
    project.chain(CHAIN.replace("sales.csv", f"'{sftp.url}/sales.csv'"))
    sftp.put("sales.csv", "old")
    days.at(0)
    days.until(1, lambda: days.log("CHAIN_RUN"))
    sftp.put("sales.csv", "new")
    days.at(1, seconds=7200)
    eventually(lambda: f"arrive is kept, but {sftp.url}/sales.csv changed" in caplog.text)
