"""A builder without a key never gets stale data from what it read, and equal builders share."""

import sqlite3
import zipfile

import numpy
import pytest
import safetensors.numpy

from harness import HOME, Reader, RemoteError, together

pytestmark = pytest.mark.backends("host")

PROGRAM = """
import concurrent.futures, glob, importlib, os, pathlib, runpy, sqlite3, sys, warnings
import numpy, resident
warnings.simplefilter("error")
root = os.environ["ROOT"]
{before}
def build():
    print("built", end=" ")
    {statement}
    return numpy.array([float({value})])
data = resident.get_or_create("table", build)
assert not data.metadata
print(data.numpy()["data"][0])
"""


def write_inputs(machine, value):
    root = machine.directory
    machine.write("value.txt", str(value).encode())
    machine.write("large.dat", bytes([value]) * (2 << 20))
    machine.write(f"parts/{value}", b"")
    machine.write("script.py", f"VALUE = {value}".encode())
    machine.write("plugin.py", f"VALUE = {value}  {'#' * value}".encode())
    machine.write("settings.py", b"import os\nVALUE = os.environ['SCALE']")
    machine.write(f"release-{value}/value.txt", str(value).encode())
    machine.write("tensors", safetensors.numpy.save({"a": numpy.full(1, value)}))
    (root / "current").unlink(missing_ok=True)
    (root / "current").symlink_to(f"release-{value}")
    if value == 2:
        machine.write("override", b"")
    with sqlite3.connect(root / "rows") as rows:
        rows.execute(f"PRAGMA user_version = {value}")
    rows.close()


def run(machine, value, **options):
    environment = {"ROOT": machine.directory, "SCALE": value} | options.pop("environment", {})
    command = "python3", machine.directory / "main.py", *options.pop("arguments", ())
    return machine.run(*command, environment=environment, **options).stdout.strip()


def write_program(machine, value, statement="pass", before=""):
    text = PROGRAM.format(value=value, statement=statement, before=before)
    machine.write("main.py", text.encode())


POOL = "concurrent.futures.ThreadPoolExecutor()"
CACHED = "import functools; scale = functools.{}(lambda: numpy.float32(os.environ['SCALE']))"
READ_BY_PYTHON = [
    ("open(os.path.join(root, 'value.txt')).read()", "warnings.simplefilter('ignore')", ""),
    ("numpy.fromfile(f'{root}/large.dat', 'u1')[-1]", "pass", ""),
    ("os.environ['SCALE']", "pass", ""),
    ("os.path.expandvars('$SCALE')", "pass", ""),
    ("len(glob.glob(root + '/parts/*'))", "pass", ""),
    ("1 + pathlib.Path(root, 'override').exists()", "pass", ""),
    ("(pathlib.Path(root, 'current').resolve() / 'value.txt').read_text()", "pass", ""),
    (f"{POOL}.submit(pathlib.Path(root, 'value.txt').read_text).result()", "pass", ""),
    ("runpy.run_path(root + '/script.py')['VALUE']", "pass", ""),
    ("importlib.import_module('plug' + 'in').VALUE", "pass", ""),
    ("importlib.import_module('plug' + 'in').VALUE", "pass", "import plugin"),
    ("settings.VALUE", "import settings", ""),
    ("settings.VALUE", "import settings", "import settings"),
    ("bytes(resident.open(root + '/value.txt').numpy()['data'])", "pass", ""),
    ("scale()", "pass", CACHED.format("cache")),
    ("scale()", "pass", CACHED.format("cache") + "; scale()"),
    ("scale()", "pass", CACHED.format("lru_cache") + "; scale()"),
    ("asyncio.run(asyncio.to_thread(os.getenv, 'SCALE'))", "import asyncio", ""),
]
READ_BY_NATIVE_CODE = [
    (
        "safe_open(f'{root}/tensors', 'np').get_tensor('a')[0]",
        "from safetensors import safe_open",
        "",
    ),
    (
        "sqlite3.connect(f'{root}/rows').execute('PRAGMA user_version').fetchone()[0]",
        "warnings.simplefilter('ignore')",
        "",
    ),
]


@pytest.mark.parametrize(
    ("value", "statement", "before"),
    [pytest.param(*case, marks=pytest.mark.nosan) for case in READ_BY_PYTHON] + READ_BY_NATIVE_CODE,
)
def test_it_builds_again_when_what_it_read_has_changed(machine, server, value, statement, before):
    write_program(machine, value, statement, before)
    for number in (1, 2):
        write_inputs(machine, number)
        assert [run(machine, number), run(machine, number)] == [f"built {number}.0", f"{number}.0"]


@pytest.mark.nosan
def test_the_working_directory_and_the_command_line_are_inputs(machine, server):
    write_inputs(machine, 1)
    write_inputs(machine, 2)
    for value in ("pathlib.Path('value.txt').read_text()", "os.getcwd()[-1]"):
        write_program(machine, value)
        outputs = [run(machine, 0, cwd=machine.directory / f"release-{n}") for n in (1, 2, 1, 2)]
        assert outputs == ["built 1.0", "built 2.0", "1.0", "2.0"]
    write_program(machine, "sys.argv[1]")
    assert [run(machine, 0, arguments=[n]) for n in "121"] == ["built 1.0", "built 2.0", "1.0"]


@pytest.mark.nosan
def test_what_it_did_not_read_or_wrote_itself_makes_no_second_copy(machine, server):
    write_inputs(machine, 1)
    statement = (
        "pathlib.Path(root, 'cache').exists() or pathlib.Path(root, 'cache').write_text('7');"
        " os.environ['OWN'] = '1'; log = open('log', 'a'); print(os.getpid(), file=log);"
        " log.close(); import decimal, importlib.metadata as m; m.version('numpy')"
    )
    value = "pathlib.Path(root, 'cache').read_text() + os.environ['OWN']"
    write_program(machine, value, statement)
    assert run(machine, 1) == "built 71.0"
    machine.write("cache", b"7")  # A small file counts by its bytes.
    machine.write("new.py", b"")
    assert run(machine, 2, environment={"RANK": 1}, cwd=machine.directory / "parts") == "71.0"


@pytest.mark.nosan
def test_a_file_that_changes_during_the_build_is_read_again(machine, server):
    first, second = readers = Reader(machine), Reader(machine)
    machine.write("value.txt", b"1")
    together(
        readers,
        """
        import numpy
        def build():
            value = float(Path("value.txt").read_text())
            if value == 1:
                os.write(1, b'{"value": "it has read"}\\n'), os.read(0, 1)
            return numpy.array([value])
        get = lambda: resident.get_or_create("table", build).numpy()["data"][0]""",
    )
    assert first("get()") == "it has read"
    machine.write("value.txt", b"2")
    print(file=first.process.stdin, flush=True)
    assert (first.receive(), second("get()")) == (1, 2)


@pytest.mark.nosan
def test_a_dataset_that_it_opens_and_a_nested_builders_files_are_inputs(machine, server, reader):
    reader("""
        import numpy
        def inner():
            return numpy.array([float(Path("value.txt").read_text())])
        def outer():
            datasets = resident.open("base"), resident.get_or_create("inner", inner)
            return sum(each.numpy()["data"] for each in datasets)
        get = lambda: resident.get_or_create("outer", outer).numpy()["data"][0]
        resident.publish("base", numpy.array([10.0]))""")
    machine.write("value.txt", b"1")
    assert reader("resident.get_or_create('inner', inner); get()") == 11
    machine.write("value.txt", b"2")
    assert reader("get()") == 12
    assert reader("resident.publish('base', numpy.array([20.0])); get()") == 22


@pytest.mark.nosan
def test_there_is_one_copy_even_after_the_stale_one_was_evicted(machine, server):
    first, second, third = readers = [Reader(machine) for _ in range(3)]
    together(
        readers,
        """
        import numpy
        def build():
            return numpy.full(1 << 20, int(Path("value.txt").read_text()))""",
    )
    get = "data = resident.get_or_create('table', build); data.name"
    machine.write("value.txt", b"1")
    stale = first(get)
    machine.write("value.txt", b"2")
    current = first(get)
    server.call("Evict", name=stale)
    assert second(get) == current != stale
    loads = server.status().load_count
    assert (third(get), server.status().load_count) == (current, loads)


@pytest.mark.nosan
@pytest.mark.parametrize(
    ("code", "what"),
    [
        ("subprocess.run(['true'])", "ran another program"),
        ("urllib.request.urlopen(url).close()", "used the network"),
        ("dict(os.environ)", "listed all environment variables"),
    ],
)
def test_what_cannot_be_followed_gives_one_warning_in_each_process(
    machine, server, web, code, what
):
    readers = Reader(machine), Reader(machine)
    for reader in readers:
        reader(
            f"""
            import numpy, subprocess, urllib.request, warnings
            def build():
                {code}
                return numpy.ones(1)
            warnings.simplefilter("error", resident.UntrackedInputWarning)""",
            url=web.add("a", b"a"),
        )
        with pytest.raises(RemoteError, match=f"UntrackedInputWarning.*'table' {what}.*key="):
            reader("resident.get_or_create('table', build)")
        reader("resident.get_or_create('table', build); resident.get_or_create('a', build, key=1)")


@pytest.mark.nosan
def test_the_functions_of_os_are_as_before_afterwards(server, reader):
    assert reader("""
        import numpy, socket
        tables = lambda: [dict(vars(each)) for each in (os, type(os.environ), socket.socket)]
        before = tables()
        try:
            resident.get_or_create("a", lambda: os.stat("absent"))
        except FileNotFoundError as error:
            missing = error.filename
        missing, tables() == before""") == ["absent", True]


def install_library(machine, target, code):
    """With pip, as a user would."""
    wheel = machine.directory / "scales-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("scaling/__init__.py", f"from . import units\n{code}")
        archive.writestr("scaling/units.py", "GENERATOR = (n for n in [1])")
        info = "scales-1.0.dist-info"
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: scales\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        digest = code.encode().hex()
        archive.writestr(f"{info}/RECORD", f"scaling/__init__.py,sha256={digest},1\n")
    pip = "python3", "-m", "pip", "install", "--quiet", "--no-index", "--upgrade"
    machine.run(*pip, "--target", target, wheel)
    return {"PYTHONPATH": f"{machine.directory / target}:{HOME / 'python'}"}


@pytest.mark.nosan
def test_a_library_is_known_by_its_release_wherever_it_is_installed(machine, server):
    # As the user's own code it would be refused, since a generator has no fingerprint.
    code = "def scale(): return units.GENERATOR and {}"
    write_program(machine, "scaling.scale()", before="import scaling")
    for target, value, output in [
        ("one", 3, "built 3.0"),
        ("two/lib/site-packages", 3, "3.0"),
        ("one", 4, "built 4.0"),  # It has the same version number.
    ]:
        environment = install_library(machine, target, code.format(value))
        assert run(machine, 0, environment=environment) == output


@pytest.mark.nosan
def test_only_the_modules_that_a_builder_imports_count(machine, server):
    files = {
        "app/__init__.py": "",
        "app/model.py": "from . import sizes\ndef value(): return sizes.WIDTH",
        "app/sizes.py": "WIDTH = 1",
        "app/routes.py": "from app import model",
    }
    for name, text in files.items():
        machine.write(name, text.encode())
    write_program(machine, "value()", "from app.model import value")
    assert run(machine, 0) == "built 1.0"
    machine.write("app/routes.py", b"PORT = 80")
    machine.write("app/sizes.py", b"# A comment.\nWIDTH = 1")
    assert run(machine, 0) == "1.0"
    machine.write("app/sizes.py", b"WIDTH = 22")
    assert run(machine, 0) == "built 22.0"


@pytest.mark.nosan
def test_data_under_an_explicit_key_has_the_name_that_the_first_release_gave_it(
    start_server, state, reader
):
    start_server("--state-dir", state)
    assert reader("""
        import numpy
        keys = 1, "v2", ("a", 2.5, None, b"x", {"k": [1]}, frozenset({1, 2}))
        [resident.get_or_create("t", lambda: numpy.ones(1), key, durable=True).name for key in keys]
        """) == ["t-af95c5098a1f018f", "t-7a81f7436287c41f", "t-8759f5248cc234e5"]
