"""Arrays in .npz files, and arrays of uint8, give the values that NumPy gives."""

import struct
import zipfile

import numpy as np
import pytest

pytest.importorskip("PIL")

from tests.support.datasets import load, write_job


def assert_loads(project, split, x, y, *words):
    got_x, got_y = load(project, split, *words)
    np.testing.assert_array_equal(got_x, x)
    np.testing.assert_array_equal(got_y, y)


def savez_as_zip64(path, **arrays):
    """The directory is that of an archive of over 4 GiB."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 100)
        np.savez(path, **arrays)
    assert b"PK\6\6" in path.read_bytes()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, savez_as_zip64])
def test_one_npz_holds_both_splits(project, save):
    p = project
    write_job(p, "format: npz, train: d.npz, valid: d.npz")
    train = {"x_train": p.x.astype(">f8"), "y_train": p.y.astype("u1")}
    valid = {"x_test": np.asfortranarray(p.vx), "y_test": p.vy[:, None]}
    save(p.folder / "d.npz", notes=np.array([{}]), **valid, **train)
    assert_loads(p, "train", p.x, p.y)
    assert_loads(p, "valid", p.vx, p.vy)


def test_arrays_are_found_by_their_usual_names_or_named(project):
    p, path = project, project.folder / "d.npz"
    write_job(p, "format: npy, train: d.npz, valid: d.npz")
    splits = {"train_images": p.x, "train_labels": p.y, "val_images": p.vx, "val_labels": p.vy}
    np.savez(path, test_images=p.x[:5], test_labels=p.y[:5], **splits)
    assert_loads(p, "valid", p.vx, p.vy)
    assert '`data.valid` is the arrays "val_images" and "val_labels"' in p.train("steps=1").stderr
    named = ["data.valid.x_name=test_images", "data.valid.y_name=test_labels"]
    assert_loads(p, "valid", p.x[:5], p.y[:5], *named)
    np.savez(path, p.x, p.y)
    np.savez(p.folder / "v.npz", X=p.vx, y=p.vy, ids=p.vy)
    np.savez(p.folder / "only.npz", anything=p.vx)
    assert_loads(p, "train", p.x, p.y)
    assert_loads(p, "valid", p.vx, p.vy, "data.valid=v.npz")
    assert_loads(p, "valid", p.vx, p.vy, "data.valid={x: only.npz, y: vy.npy}")


def test_an_unclear_or_damaged_npz_is_refused(project):
    p, path = project, project.folder / "d.npz"
    write_job(p, "format: npy, train: d.npz, valid: d.npz")
    for arrays, words, cause in [
        ({"a": p.x, "b": p.y}, [], "set `data.train.x_name` to one of: a, b"),
        ({"x": p.x, "images": p.x, "y": p.y}, [], "not clear which"),
        ({"x": p.x, "y": p.y, "x_dev": p.vx, "y_dev": p.vy}, [], "`data.valid.x_name`"),
        ({"x": p.x, "y": p.y, "x_val": p.vx, "y_test": p.vy}, [], "`data.valid.y_name`"),
        ({"x": p.x, "y": p.y, "a": p.x}, ["data.train.x_name=a"], "`data.train.y_name`"),
        ({"x": p.x, "y": p.y}, ["data.train.x_name=z"], 'no array named "z"'),
        ({"y": p.y}, [], "both the samples and the labels"),
        ({"x": p.x, "y": p.y.astype(object)}, [], 'array "y": it holds Python objects'),
        ({}, [], "no arrays"),
        ({str(i): 0 for i in range(4097)}, [], "limit of 4096 arrays"),
    ]:
        np.savez(path, **arrays)
        assert cause in p.refuses("train", "job.yaml", *words)
    for save in [np.savez, np.savez_compressed]:
        save(path, x=p.x, y=p.y)
        whole = path.read_bytes()
        size_at = whole.index(b"PK\1\2") + 24
        for contents, cause in [
            (whole[:-30], "truncated"),
            (whole[:9000] + bytes(4) + whole[9004:], "damaged"),
            (whole[:size_at] + struct.pack("<I", 2**31) + whole[size_at + 4 :], "claims more"),
        ]:
            path.write_bytes(contents)
            assert cause in p.refuses("train", "job.yaml")


def test_the_job_says_what_a_table_of_uint8_holds(project):
    write_job(project, "format: npy, train: {x: x.npy, y: y.npy}", model="mlp")
    table = np.random.default_rng(0).integers(256, size=(len(project.y), 7), dtype="u1")
    project.save(x=table)
    assert "set `data.uint8: numbers`" in project.refuses("train", "job.yaml")
    assert_loads(project, "train", table, project.y, "data.uint8=numbers")
    np.testing.assert_allclose(load(project, "train", "data.uint8=pixels")[0], table / 255, 1e-6)


def test_a_compressed_array_over_the_limit_is_refused_unread(project):
    write_job(project, "format: npy, train: d.npz")
    with zipfile.ZipFile(project.folder / "d.npz", "w", zipfile.ZIP_DEFLATED, True, 0) as archive:
        archive.writestr("x.npy", bytes(5 << 20))
        archive.filelist[0].file_size = 2**32 + 1
    assert "more than the limit of 4" in project.refuses("train", "job.yaml")


def test_an_array_in_fortran_order_that_exceeds_the_memory_is_refused_unread(project):
    write_job(project, "format: npy, train: {x: huge.npy, y: y.npy}")
    shape = (len(project.y), 2**21, 2**22 // len(project.y))  # A sparse file of 8 TiB.
    path = project.folder / "huge.npy"
    try:
        np.lib.format.open_memmap(path, "w+", "u1", shape, fortran_order=True)
    except OSError:
        pytest.skip("the file system cannot hold so large a sparse file")
    result = project.run("train", "job.yaml")
    path.unlink()
    assert result.returncode != 0
    assert "huge.npy is in Fortran order, so it needs" in result.stderr
    assert "numpy.ascontiguousarray" in result.stderr
