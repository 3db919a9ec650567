"""Replacement and deletion of outputs, which apply only to unmodified files."""

import pytest

from jaxpeaq import InputError
from jaxpeaq.io.files import write_new_file
from jaxpeaq.io.manifest import load_manifest, write_output
from jaxpeaq.report.figures import create_figure, save_figure

parametrize_figure_formats = pytest.mark.parametrize("file_name", ["a.png", "a.svg", "a.PDF"])


def read_backups(directory):
    return [path.read_bytes() for path in directory.glob(".*.backup")]


@parametrize_figure_formats
def test_a_figure_is_replaced_until_the_user_modifies_it(tmp_path, file_name):
    path = tmp_path / file_name
    path.touch()
    save_figure(create_figure(1, 1), path)
    original_content = path.read_bytes()
    save_figure(create_figure(2, 1), path)
    assert path.read_bytes() != original_content and not read_backups(tmp_path)
    path.write_bytes(modified_content := path.read_bytes() + b"\n")
    with pytest.raises(InputError, match="was modified"):
        save_figure(create_figure(1, 1), path)
    assert path.read_bytes() == modified_content


@parametrize_figure_formats
def test_an_unrecorded_figure_is_replaced_with_a_backup(tmp_path, capsys, file_name):
    """Version 0.3.0 wrote no manifest."""
    save_figure(create_figure(1, 1), path := tmp_path / file_name)
    (tmp_path / f".{file_name}.manifest").unlink()
    old_content = path.read_bytes()
    save_figure(create_figure(2, 1), path)
    assert read_backups(tmp_path) == [old_content] != [path.read_bytes()] and ".backup" in capsys.readouterr().err


def test_a_foreign_file_a_directory_and_a_dangling_link_are_rejected(tmp_path):
    (tmp_path / "a.svg").write_text("<svg><text>made with jax-audio-quality</text></svg>")
    (tmp_path / "b.svg").mkdir()
    (tmp_path / "c.svg").symlink_to("missing")
    for path in list(tmp_path.iterdir()):
        with pytest.raises(InputError, match="not drawn by"):
            save_figure(create_figure(1, 1), path)
        with pytest.raises(FileExistsError):
            write_new_file(path, b"new")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.svg", "b.svg", "c.svg"]


def test_only_an_unmodified_output_is_deleted(tmp_path):
    for name in ("unmodified", "modified"):
        write_output(tmp_path / name, b"output")
    (tmp_path / "modified").write_bytes(b"edited")
    (tmp_path / "foreign").write_bytes(b"output")
    for name in ("unmodified", "modified", "foreign", "missing"):
        load_manifest(tmp_path / name).remove_file(name)
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["foreign", "modified"]


def test_content_that_is_saved_during_a_run_is_backed_up(tmp_path):
    manifest = load_manifest(tmp_path / "a")
    for user_content in (b"first", b"second"):
        (tmp_path / "a").write_bytes(user_content)
        manifest.write_file("a", b"output")
    assert sorted(read_backups(tmp_path)) == [b"first", b"second"] and (tmp_path / "a").read_bytes() == b"output"


def test_an_unrecorded_file_with_the_new_content_needs_no_backup(tmp_path):
    (tmp_path / "a").write_bytes(b"output")
    write_output(tmp_path / "a", b"output")
    assert not read_backups(tmp_path)


def test_a_truncated_entry_is_skipped_and_a_later_version_is_rejected(tmp_path):
    write_output(tmp_path / "a", b"output")
    path = tmp_path / ".a.manifest"
    path.write_text(path.read_text() + '\n{"file": "a", "cont')
    write_output(tmp_path / "a", b"second output")
    assert len(load_manifest(tmp_path / "a").entries["a"]) == 2 and not read_backups(tmp_path)
    path.write_text(path.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(InputError, match="later version"):
        write_output(tmp_path / "a", b"new")
