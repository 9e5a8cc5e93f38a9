import pytest

from onnxsmith.errors import BuildError
from onnxsmith.runtime import manifest, toolchain
from onnxsmith.targets.c import building


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)

    def install(name, text=""):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
        return str(tmp_path / name)

    return install


def commands():
    return [compiler.command for compiler in toolchain.installed_compilers()]


def test_the_order_is_cc_variable_gcc_clang_cc_zig(install, monkeypatch):
    system = [(install(name),) for name in ("gcc", "clang", "cc")]
    assert commands() == [*system, toolchain.zig_compiler().command]
    wrapper = install("ccache")
    monkeypatch.setenv("CC", "ccache clang -m64")
    assert commands() == [(wrapper, "clang", "-m64")]


def test_the_identity_changes_with_a_wrapped_compiler(install, monkeypatch):
    install("ccache")
    install("gcc")
    monkeypatch.setenv("CC", "ccache gcc")
    before = toolchain.identity()
    install("gcc", "newer")
    assert toolchain.identity() != before


def test_without_a_compiler_the_error_says_what_to_install(install, monkeypatch):
    monkeypatch.setattr(toolchain, "zig_compiler", lambda: None)
    with pytest.raises(BuildError, match=r"gcc .* or clang.*onnxsmith\[zig\]"):
        toolchain.identity()


def test_a_missing_cc_is_an_error_and_not_a_fallback(install, monkeypatch):
    install("gcc")
    monkeypatch.setenv("CC", "icx")
    with pytest.raises(BuildError, match="no program 'icx'"):
        toolchain.identity()


@pytest.mark.parametrize("has_home", [True, False])
def test_zig_compiles_without_a_home_that_it_can_write_to(tmp_path, monkeypatch, has_home):
    for name in "HOME", "XDG_CACHE_HOME", "ZIG_GLOBAL_CACHE_DIR":
        monkeypatch.delenv(name, raising=False)
    if has_home:
        (tmp_path / "file").touch()
        monkeypatch.setenv("HOME", str(tmp_path / "file"))
    source = {"answer.c": f"int answer(void) {{ return {int(has_home)}; }}"}
    (built,) = building.build_objects(source, toolchain.zig_compiler(), [])
    assert b"answer" in built.read_bytes()
    assert {path.name for path in built.parent.iterdir()} == {built.name, manifest.NAME}
