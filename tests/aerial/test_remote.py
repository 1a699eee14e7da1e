import pytest

from kernelsight import AerialDetector, Frame, InputError, read_frames


@pytest.fixture(autouse=True)
def short_spans(monkeypatch):
    monkeypatch.setattr("kernelsight.aerial.remote.SPAN", 3)


def detector(address=None):
    return AerialDetector(vehicle_length=24, scheduler=address)


@pytest.mark.parametrize("source", ["files", "arrays", "giant arrays", "giant png"])
def test_a_cluster_gives_the_same_results(
    scheduler, wide_images, write_frames, assert_identical, request, source
):
    if "giant" in source:
        request.getfixturevalue("small_tiles")
    frames = [Frame.from_array(image, index) for index, image in enumerate(wide_images[:6])]
    if "arrays" not in source:
        folder = write_frames(wide_images[:6], ".png")
        (folder / "4.png").write_bytes(b"damaged")
        frames = read_frames(folder)
    assert_identical(list(detector(scheduler.address).run(frames)), list(detector().run(frames)))


def test_a_worker_may_die_in_mid_job(scheduler, wide_images, write_frames, assert_identical, small_tiles):
    pytest.importorskip("rasterio")
    recording = read_frames(write_frames([*wide_images, *wide_images[-2:0:-1]], ".tif"))
    frames, remote = list(recording), detector(scheduler.address)

    def dying(frames):
        for frame in frames:
            if frame.index == 15:  # the first tiles are out by now
                scheduler.kill_worker()
            yield frame

    remote.begin(recording)
    results = list(remote.feed(frames[:3]))
    remote = AerialDetector.from_state(remote.get_state(), recording, scheduler.address)
    results += [*remote.feed(dying(frames[3:])), *remote.finish()]
    local = detector()
    assert_identical(results, list(local.run(recording)))
    assert len(scheduler.workers) == 1 and remote.options == local.options


def test_frames_that_the_workers_cannot_see_are_named(scheduler, wide_images, write_frames, monkeypatch):
    folder = write_frames(wide_images[:3], ".png")
    monkeypatch.chdir(folder)
    monkeypatch.setattr("pathlib.Path.cwd", lambda: type(folder)())  # so the path means nothing elsewhere
    frames = read_frames("0.png", "1.png", "2.png")
    with pytest.raises(InputError, match=r"worker cannot read.*0\.png.*same path"):
        detector(scheduler.address).detect(frames)
