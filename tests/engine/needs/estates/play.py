"""Play one seed, with schedulers in this process or with real ones."""

from contextlib import closing
from random import Random

from chainflow.store.database import Store
from chainflow.workspace.folder import Folder
from tests.engine.needs.estates.player import Player
from tests.engine.needs.estates.schedulers import InProcess, RealProcesses
from tests.faults.daemons import Daemons


def play_in_process(project, seed, moves, location=None):
    project.folder, random = Folder(project.root, location), Random(seed)
    with Store.open(project.folder.store) as store:
        return Player(project, store, InProcess(store, project.folder, random), random).play(moves)


def play_with_real_schedulers(project, seed, moves, location=None):
    project.folder, random = Folder(project.root, location), Random(seed)
    with closing(Daemons(project, location)) as daemons:
        return Player(project, daemons.store, RealProcesses(daemons, random), random).play(moves)
