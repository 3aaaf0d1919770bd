"""Folders of photos give what torchvision gives, whatever stray or bad files they hold."""

import io
import json
import math
import os
import shutil

import numpy as np
import pytest
import torch
from safetensors import safe_open

pytest.importorskip("torchvision")

from PIL import Image, ImageOps
from torchvision import datasets, transforms
from torchvision.transforms import functional

from tests.support import oracle
from tests.support.datasets import encode, load, pets, picture, png, put, write_job

SIZE = 28
CENTRE = transforms.Compose(
    [transforms.Resize(32), transforms.CenterCrop(SIZE), transforms.ToTensor()]
)
ROUNDING = 1.01 / 255  # PIL rounds to a byte after each of its two passes.


@pytest.fixture
def photos(project):
    write_job(project, f"format: folder, train: photos, valid: photos, size: {SIZE}")
    return project.folder / "photos"


def upright(contents):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(contents))).convert("RGB")


def oriented(image, kind, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    exif.endian = "<>"[orientation % 2]
    return encode(image, kind, exif=exif)


def real_files():
    image, faint = picture(91, 62), picture(91, 62, seed=1).convert("L")
    pixels = np.array(image)
    return {
        "plain.jpg": encode(image),
        "full colour.JPEG": encode(image, subsampling=0),
        "half colour.jfif": encode(image, subsampling=1),
        "tall.jpg": encode(picture(45, 333)),
        "wide.jpg": encode(picture(333, 45)),
        "tiny.jpg": encode(picture(3, 2)),
        "grey.jpg": encode(image.convert("L")),
        "cmyk.jpg": encode(Image.merge("CMYK", [*image.split(), faint])),
        "progressive.jpg": encode(image, progressive=True),
        "with a video.jpg": encode(image) + bytes(range(200)),
        "stray bytes.jpg": encode(image).replace(b"\xff\xda", b"\0\0\xff\xda", 1),
        "plain.PNG": encode(image, "PNG"),
        "a png.jpg": encode(image, "PNG"),
        "a jpeg.png": encode(image),
        "grey.png": encode(image.convert("L"), "PNG"),
        "one bit.png": encode(image.convert("1"), "PNG"),
        "palette.png": encode(image.quantize(13), "PNG", transparency=2),
        "alpha.png": encode(Image.merge("RGBA", [*image.split(), faint]), "PNG"),
        "grey alpha.png": encode(Image.merge("LA", [image.convert("L"), faint]), "PNG"),
        "deep.png": png(pixels.astype("u2") * 257),
        "interlaced.png": png(pixels, interlaced=True),
        "interlaced and tiny.png": png(pixels[:3, :2], interlaced=True),
        "turned.png": oriented(image, "PNG", 6),
        **{f"turned {way}.jpg": oriented(image, "JPEG", way) for way in range(10)},
    }


def test_every_kind_of_file_is_read_as_pil_reads_it(project, photos):
    files = real_files()
    grey = np.array(picture(91, 62).convert("L"))
    put(photos / "a", files)
    put(photos / "b", {"deep grey.png": encode(Image.fromarray(grey.astype("u2") * 257), "PNG")})
    x, _ = load(project, "valid")
    for name, sample in zip(sorted(files), x[:-1], strict=True):
        assert (sample - CENTRE(upright(files[name]))).abs().max() < ROUNDING, name
    # PIL would clip this one to white.
    assert (x[-1] - CENTRE(Image.fromarray(grey))).abs().max() < ROUNDING


def test_a_large_jpeg_is_reduced_as_it_is_decoded_and_still_looks_the_same(project, photos):
    files = {
        f"{i % 2}/{i}.jpg": oriented(
            picture(width, 3 * width // 4 + 1, grain=width // 12), "JPEG", 7
        )
        for i, width in zip([0, 2, 1], [203, 411, 1001], strict=True)
    }
    put(photos, files)
    wanted = torch.stack([CENTRE(upright(contents)) for contents in files.values()])
    errors = (load(project, "valid")[0] - wanted).abs() * 255
    # A reduced pixel is the mean of a block, where PIL weighs each pixel of it.
    assert errors.mean() < 1
    assert errors.max() < 6


def test_classes_and_files_are_in_image_folders_order(project, photos):
    pets(photos, ["dog", "Zebra", "猫", "cat 2", "cat", "ёж", "10", "9"], each=3)
    pets(photos / "dog", ["puppies"], each=2)
    pets(project.folder / "elsewhere", ["linked"], each=2)
    (photos / "linked").symlink_to(project.folder / "elsewhere/linked")
    normalise = transforms.Normalize([0.5, 0.4, 0.3], [1, 2, 3])
    wanted = datasets.ImageFolder(photos, transforms.Compose([CENTRE, normalise]))
    strays = ["labels.csv", "dog/Thumbs.db", "dog/._0.jpg", "dog/.DS_Store", "cover.jpg"]
    strays += [".ipynb_checkpoints/a.png", "__MACOSX/dog/0.jpg", "cat/notes.txt"]
    put(photos, dict.fromkeys(strays, b"junk"))

    x, y = load(project, "train", "data.mean=0.5,0.4,0.3", "data.std=1,2,3")
    assert y.tolist() == wanted.targets
    torch.testing.assert_close(x, torch.stack([x for x, _ in wanted]), atol=ROUNDING, rtol=0)
    project.train("checkpoint.best=loss")
    saved = [
        *project.folder.glob("out/**/model.safetensors"),
        project.folder / "out/best.safetensors",
    ]
    assert len(saved) > 2
    for path in saved:
        assert json.loads(safe_open(path, "pt").metadata()["classes"]) == wanted.classes


def test_validation_classes_go_by_name(project, photos):
    pets(project.folder / "old", ["bee", os.fsdecode("é".encode("cp1252"))], each=1)
    pets(photos, ["ant", "bee", "é"], each=2)
    assert "its name is not UTF-8" in project.refuses(
        "train", "job.yaml", "data.valid=old", errors="replace"
    )
    pets(project.folder / "some", ["bee", "é"], each=1)
    assert load(project, "valid", "data.valid=some")[1].tolist() == [1, 2]
    pets(project.folder / "some", ["Ant"], each=1)
    said = project.refuses("train", "job.yaml", "data.valid=some")
    assert 'has the class "Ant"' in said
    assert '"ant", "bee", "é"' in said


def test_sizes(project, photos):
    pets(photos, each=1)
    exact = picture(SIZE, SIZE)
    put(photos, {"dog/exact.png": encode(exact, "PNG")})
    assert load(project, "valid", "data.size=null")[0].shape == (3, 3, 224, 224)
    torch.testing.assert_close(load(project, "valid")[0][-1], functional.to_tensor(exact))


def draws(sample, seed=0):
    key = oracle.random(oracle.random(oracle.random(seed, 4), 1), sample)
    return [oracle.random(key, counter) for counter in range(23)]


def resized_crop(image, randoms):
    """RandomResizedCrop's rule, with Yoke's draws."""
    width, height = image.size
    for area, ratio in np.reshape([(draw >> 40) / 2**24 for draw in randoms[3:]], (10, 2)):
        area, ratio = width * height * (0.08 + 0.92 * area), (4 / 3) ** (2 * ratio - 1)
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            top, left = randoms[2] % (height - h + 1), randoms[1] % (width - w + 1)
            return functional.resized_crop(image, top, left, h, w, [SIZE, SIZE])
    top, left, h, w = transforms.RandomResizedCrop.get_params(image, [9, 9], [3 / 4, 4 / 3])
    return functional.resized_crop(image, top, left, h, w, [SIZE, SIZE])


def crop(image, randoms):
    image = functional.resize(image, 32)
    top, left = randoms[2] % (image.height - SIZE + 1), randoms[1] % (image.width - SIZE + 1)
    return functional.crop(image, top, left, SIZE, SIZE)


@pytest.mark.parametrize("transform", [resized_crop, crop])
def test_augmentation_is_torchvisions_whatever_the_threads(project, photos, transform):
    shapes = [(100, 75), (60, 90), (20, 20), (15, 400)]
    files = {
        f"{i // 32}/{i:02}.jpg": oriented(picture(*shapes[i % 4], seed=i), "JPEG", i // 4 % 8 + 1)
        for i in range(64)
    }
    put(photos, files)
    words = [f"data.augment=flip,{transform.__name__}", "seed=5"]
    x, _ = load(project, "train", *words, threads=5)
    for i, contents in enumerate(files.values()):
        randoms = draws(i, seed=5)
        wanted = functional.to_tensor(transform(upright(contents), randoms))
        assert (x[i] - (wanted.flip(2) if randoms[0] % 2 else wanted)).abs().max() < ROUNDING, i
    assert torch.equal(x, load(project, "train", *words, threads=1)[0])
    assert torch.equal(load(project, "valid", *words)[0], load(project, "valid")[0])


def scrambled(contents):
    """Whole in its header and its end, so that only decoding shows the damage."""
    middle = len(contents) // 2
    return contents[:middle] + b"\xff\xd0" * 20 + contents[middle + 40 :]


GOOD = encode(picture(200, 150))
GOOD_PNG = encode(picture(200, 150), "PNG")
HEIC = b"\0\0\0\x18ftypheic" + bytes(20)
BAD = {
    "empty": (b"", "it is empty"),
    "text": (b"not found", "not a JPEG, PNG, WebP"),
    "page": (b"<html>", "a web page"),
    "heic": (HEIC, "a HEIC picture"),
    "cut": (GOOD[:-300], "truncated"),
    "cut png": (GOOD_PNG[:-300], "truncated"),
    "header": (GOOD[:20] + bytes(40), "damaged JPEG"),
    "bomb": (png(np.zeros((1, 1, 3), "u1"), size=(20000, 20000)), "too large: 20000 x 20000"),
    "long": (png(np.zeros((1, 1, 3), "u1"), size=(2**31 - 1, 1)), "too large"),
    "huge": (GOOD.replace(b"\0\x96\0\xc8", b"\xff\x00\xff\x00", 1), "too large: 65280 x 65280"),
}
HIDDEN = {"scrambled": scrambled(GOOD), "scrambled png": scrambled(GOOD_PNG)}


def test_a_bad_file_is_named_before_training(project, photos):
    pets(photos)
    for contents, cause in BAD.values():
        put(photos, {"dog/bad ü.jpg": contents})
        said = project.refuses("train", "job.yaml")
        assert f"data.train: {photos}/dog/bad ü.jpg: " in said
        assert cause in said
        assert "data.skip_bad" in said


@pytest.mark.parametrize("name", HIDDEN)
def test_damage_that_only_decoding_shows_stops_the_job(project, photos, name):
    pets(photos)
    put(photos, {"dog/bad.jpg": HIDDEN[name]})
    result = project.run("train", "job.yaml", "--workers=2")
    assert result.returncode == 2, result.stderr
    assert f"{photos}/dog/bad.jpg: it is a damaged" in result.stderr


def test_skipping_bad_files_is_as_if_they_were_not_there(project, photos):
    pets(photos)
    job = ["reproducible=true", "data.augment=flip,resized_crop", "epochs=2"]
    project.train(*job, "output=clean")
    bad = {name: contents for name, (contents, _) in BAD.items()} | HIDDEN
    put(photos / "cat", {f"{name}.jpg": contents for name, contents in bad.items()})
    (photos / "cat/gone.jpg").symlink_to("nowhere")
    said = project.train(*job, "data.skip_bad=true", "--workers=2").stderr
    assert [said.count(f"cat/{name}.jpg") for name in [*bad, "gone"]] == [1] * (len(bad) + 1)
    assert project.contents()["model.safetensors"] == project.contents("clean")["model.safetensors"]


def test_a_folder_of_the_wrong_shape_is_explained(project, photos):
    pets(photos / "train")
    pets(photos / "val")
    (project.folder / "empty").mkdir()
    for words, cause in [
        ([], "add /train to the path"),
        (["data.train=photos/train/cat"], f"6 photos, such as {photos}/train/cat/0.jpg, and no"),
        (["data.train=empty"], "has no folder with photos"),
        (["data.train=gone"], "cannot list"),
        (["data.train=job.yaml"], "Not a directory"),
    ]:
        assert cause in project.refuses("train", "job.yaml", *words)
    pets(photos / "train", ["emu"])
    said = project.refuses("train", "job.yaml", "data.train=photos/train", "model.classes=2")
    assert "has 3 classes, and `model.classes` is 2" in said
    (photos / "train/emu/loop").symlink_to("..")
    assert "link that leads back" in project.refuses("train", "job.yaml", "data.train=photos/train")


def test_photos_outside_the_class_folders_are_counted_in_a_warning(project, photos):
    pets(photos, each=2)
    put(photos, {"labels.csv": b"a,b", ".hidden.jpg": GOOD})
    assert "warning" not in project.train("steps=1").stderr

    put(photos, {"a.jpg": GOOD, "no extension": GOOD_PNG, "z.heic": HEIC})
    said = project.train("steps=1", "--overwrite", "--workers=2").stderr
    assert said.count(f"skipping 3 photos outside any class folder, such as {photos}/a.jpg") == 1
    assert load(project, "train")[1].tolist() == [0, 0, 1, 1]


def test_no_class_and_no_picture_is_dropped(project, photos):
    def refusal(*words):
        return project.refuses("train", "job.yaml", *words)

    pets(photos, each=1)
    put(photos, {"bat/notes.txt": b"to come"})
    for words in [], ["data.skip_bad=true"]:
        assert f"the class {photos}/bat has no photos" in refusal(*words)
    put(photos, {"bat/0.jpg": b"junk"})
    assert 'every photo of the class "bat" is bad' in refusal("data.skip_bad=true")
    shutil.rmtree(photos / "bat")

    (photos / "bat").symlink_to("unmounted")
    assert f"{photos}/bat is a link that cannot be followed" in refusal("data.skip_bad=true")
    (photos / "bat").rename(photos / "cat/more")
    assert f"{photos}/cat/more is a link that cannot be followed" in refusal()
    (photos / "cat/more").unlink()

    put(photos, {"dog/IMG_1": HEIC})
    assert f"{photos}/dog/IMG_1: it is a HEIC picture" in refusal()
    assert load(project, "train", "data.skip_bad=true")[1].tolist() == [0, 1]
