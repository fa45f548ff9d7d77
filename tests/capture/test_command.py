import signal
import subprocess
import sys
from pathlib import Path

import pytest

from trtdebug.errors import InputError
from trtdebug.tensors.read import is_tensor_file, read_tensors

RUN = "context.execute_v2([source, result])\n"


def test_the_application_keeps_its_output_arguments_and_exit_code(app, cli):
    command = app.write(RUN + "print(list(device.memory[result]), sys.argv[1:]); sys.exit(7)")
    outcome = cli("capture", "-o", "run", "--", *command, "--json", "-o", "--")
    assert (outcome.code, outcome.out) == (7, "[4, 3, 2, 1] ['--json', '-o', '--']\n")
    assert "recorded 1 execution in run" in outcome.err
    assert "in/put:0 1x4 uint8" in outcome.err
    assert is_tensor_file("run")


def test_with_json_stdout_holds_only_the_document(app, cli):
    outcome = cli("capture", "-o", "run", "--json", *app.write(RUN + "print('hello')"))
    assert (outcome.code, outcome.err, outcome.json["exit_code"]) == (0, "hello\n", 0)
    assert outcome.json["executions"][0]["tensors"][0]["shape"] == [1, 4]


def test_the_application_keeps_its_modules_and_its_own_sitecustomize(app, cli, monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("MINE = True")
    body = """
    import sys
    print(sys.path, sorted(sys.modules), hasattr(sys.modules.get("sitecustomize"), "MINE"))
    """
    command = app.write(body, start="")
    for search in ("", "site"):
        monkeypatch.setenv("PYTHONPATH", search)
        alone = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert cli("capture", "-o", "run", *command).out == alone
    assert alone.endswith("True\n")


def test_a_fatal_signal_gives_the_shells_exit_code(app, cli):
    assert cli("capture", "-o", "run", *app.write("os.kill(os.getpid(), 9)")).code == 137


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signals_reach_the_application_which_decides_what_they_mean(app, number):
    body = f"""
    import signal, time
    signal.signal({int(number)}, lambda *_: sys.exit(context.execute_v2([source, result]) and 5))
    print("ready", flush=True)
    time.sleep(30)
    """
    command = [sys.executable, "-m", "trtdebug", "capture", "-o", "run", *app.write(body)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process.send_signal(number)
    assert (process.returncode, len(read_tensors("run"))) == (5, 1)


@pytest.mark.parametrize(
    ("flags", "program", "reason"),
    [
        ([], ["-I", "-c", "pass"], "no Python 3.6 or later started"),
        ([], ["-c", "pass"], "never imported tensorrt"),
        ([], ["-c", "import tensorrt"], "called no execute method"),
        (["--skip", "5"], ["app.py"], "all 1 executions were skipped"),
    ],
)
def test_an_empty_capture_says_why(app, cli, flags, program, reason):
    app.write(RUN)
    outcome = cli("capture", "-o", "run", "--json", *flags, "--", sys.executable, *program)
    assert (outcome.code, outcome.json["verdict"]) == (0, "fail")
    assert reason in outcome.json["findings"][0]["evidence"]
    with pytest.raises(InputError, match=f"nothing was recorded: .*{reason}"):
        read_tensors("run")


def test_the_recorders_own_failure_does_not_reach_the_application(app, cli, monkeypatch):
    monkeypatch.setenv("FAKE_NO_DRIVER", "1")
    outcome = cli("capture", "-o", "run", *app.write("print(context.execute_v2([source, result]))"))
    assert (outcome.code, outcome.out) == (0, "True\n")
    assert "libcuda.so.1" in outcome.err


def test_a_full_disk_does_not_reach_the_application(app):
    app.write("import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\nprint(" + RUN + ")")
    finished = app.record()
    assert (finished.returncode, finished.stdout) == (0, "True\n")


def test_a_new_capture_replaces_the_old_and_spares_other_files(app, cli):
    cli("capture", "-o", ".", *app.write(RUN * 3))
    cli("capture", "-o", ".", *app.write(RUN))
    assert cli("capture", "-o", ".", "pyhton", "app.py").code == 2
    Path("execution-0000/mine.txt").write_text("mine")
    assert "mine.txt: is in the way" in cli("capture", "-o", ".", *app.command).err
    assert len(read_tensors(".")) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "run"], "Missing argument"),
        (["-o", "run", "app.py"], "run it as: python app.py"),
        (["-o", "app.py", "true"], "a folder is needed"),
        (["-o", "run", "--count", "0", "true"], "must be above 0"),
    ],
)
def test_bad_usage(app, cli, arguments, message):
    app.write("")
    outcome = cli("capture", *arguments)
    assert outcome.code == 2 and message in outcome.err
