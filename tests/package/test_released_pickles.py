"""Results that the first release pickled still load."""

import pickle
import subprocess
import sys
from pathlib import Path

import supersuit_next as sn
from tests.package.results_script import results
from tests.reference import assert_same

FILE = Path(__file__).with_name("released_results.pkl")


def test_they_equal_what_the_same_calls_give_now():
    assert b"supersuit_next._vector_env" in FILE.read_bytes()  # a module of that release
    old, new = pickle.loads(FILE.read_bytes()), results()
    assert [type(each) for each in old.values()] == [getattr(sn, name) for name in new]
    for name in ("InfoBatch", "ReadyBatch", "ReadyTeams", "Estimate"):
        assert_same(old[name], new[name])
    for name in ("Evaluation", "EnvError"):
        assert_same(vars(old[name]), {key: vars(new[name])[key] for key in vars(old[name])})
    assert str(old["Evaluation"]) == str(new["Evaluation"])
    assert old["Evaluation"].final_infos is old["Evaluation"].opponent_returns is None
    assert str(old["DirectDriveReport"]) == str(new["DirectDriveReport"])


def test_they_load_before_the_package_is_imported():
    script = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))"
    subprocess.run([sys.executable, "-c", script, FILE], check=True)
