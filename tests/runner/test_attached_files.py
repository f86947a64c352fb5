"""What an agent gets of the files that are attached to its prompt and its messages."""

import io
import os
import re

import pytest
from PIL import Image

from shiftboss.scheduler.v1.review_pb2 import RequestReviewRequest
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED
from shiftboss_common.text.units import MIB
from shiftboss_runner.agents import images
from tests.runner.reviewers import APPROVE, add_reviewer, reviewed, task_named
from tests.runner.rewinding import rewind
from tests.runner.scripts import begin, prompts, runs_gone, said
from tests.support.artifacts import png
from tests.support.attached_files import upload
from tests.support.repositories import files_at

# Prints the size of each file that the agent has been given in this run.
MEASURE = 'run cat "$SHIFTBOSS_TEST_HOME"/spool/*/attached/*/* | wc -c'


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def listed(prompt):
    """Return the names of the files that a prompt lists, each with its image's number."""
    return re.findall(r"^- /.*/(.*) \([^;\n]*(?:; image (\d+) below)?\)$", prompt, re.MULTILINE)


@pytest.fixture
async def stack(unstarted):
    add_reviewer(unstarted, "kind", APPROVE)
    command = unstarted.agents["scripted"]["command"]
    unstarted.agents["seeing"] = {"command": [*command, "--takes-images"]}
    unstarted.agents["forgetful"] = {"command": [*command, "--takes-images", "--cannot-load"]}
    unstarted.agents["steered"] = {"command": [*command, "--steers"]}
    unstarted.environment["SHIFTBOSS_TEST_HOME"] = str(unstarted.home.path)
    await unstarted.start()
    return unstarted


async def test_files_reach_the_agent_and_the_conversation_but_no_commit(stack):
    repository = stack.make_repository()
    shot = await upload(stack.scheduler, "shot.dat", png())
    fake = await upload(stack.scheduler, "fake.png", b"no picture")
    later = await upload(stack.scheduler, "shot.dat", png("red"))

    task = await stack.run("edit work done", "seeing", attached_files=[shot, fake])
    await stack.send(task, MEASURE, attached_files=[later])
    task = await stack.ended(task)

    first, second = prompts(stack, task)
    assert listed(first) == [("shot.dat", "1"), ("fake.png", "")]
    assert listed(second) == [("shot.dat", ""), ("fake.png", ""), ("shot.dat", "1")]
    assert [text.count("[image/png]") for text in (first, second)] == [1, 1]
    size = shot.size_bytes + fake.size_bytes + later.size_bytes
    assert (await stack.items(task, "tool"))[-1].tool.output.strip() == str(size)
    shown = [item.artifact for item in await stack.items(task, "artifact")]
    assert [(one.title, one.size_bytes) for one in shown] == [
        (file.name, file.size_bytes) for file in (shot, fake, later)
    ]
    assert set(files_at(repository, task.branch)) - set(files_at(repository, "main")) == {"work"}
    await runs_gone(stack)


@pytest.mark.slow
async def test_an_agent_that_takes_no_images_gets_the_file_and_the_user_a_note(stack):
    shot = await upload(stack.scheduler, "shot.png", png())

    task = await stack.run("say ok", "scripted", attached_files=[shot])

    [prompt] = prompts(stack, task)
    assert listed(prompt) == [("shot.png", "")] and "[image" not in prompt
    assert "shot.png only as a file" in "".join(await stack.texts(task, "note"))


@pytest.mark.slow
async def test_a_fresh_conversation_gets_every_image_again_and_shows_each_once(stack):
    a, b = [await upload(stack.scheduler, name, png()) for name in "ab"]
    task = await stack.run("say one", "forgetful", attached_files=[a])
    await stack.ended(await stack.send(task, "say two", attached_files=[b]))
    await stack.restart("scheduler")

    task = await stack.ended(await stack.send(task, "say three"))

    assert listed(prompts(stack, task)[0]) == [("a", "1"), ("b", "2")]
    assert [item.artifact.title for item in await stack.items(task, "artifact")] == ["a", "b"]


@pytest.mark.slow
async def test_the_files_of_a_message_go_and_come_back_with_its_turn(stack, reviewer):
    stack.make_repository()
    a, b = [await upload(stack.scheduler, name, png()) for name in "ab"]
    task = await stack.run("say one", "forgetful", attached_files=[a])
    await stack.ended(await stack.send(task, "say two", attached_files=[b]))

    done = await rewind(reviewer, task)

    task = await stack.ended(await stack.send(task, "say three"))
    assert listed(prompts(stack, task)[0]) == [("a", "1")]

    await rewind(reviewer, task, done.own_turn)

    task = await stack.ended(await stack.send(task, "say four"))
    assert listed(prompts(stack, task)[0]) == [("a", "1"), ("b", "2")]


@pytest.mark.slow
async def test_undone_files_stay_with_their_agent_but_go_to_no_reviewer(stack, reviewer):
    stack.make_repository()
    a, b = [await upload(stack.scheduler, name, png()) for name in "ab"]
    task = await stack.run("say one", "seeing", attached_files=[a])
    await stack.ended(await stack.send(task, "say two", attached_files=[b]))
    await rewind(reviewer, task)

    task = await stack.ended(await stack.send(task, "edit work done"))
    await reviewer.reviews.RequestReview(RequestReviewRequest(id=task.id, agent="kind"))

    assert listed(prompts(stack, task)[-1]) == [("a", ""), ("b", "")]
    review = (await reviewed(reviewer, task)).agent_review
    assert list((await stack.get(task_named(review.task))).attached_files) == [a]


@pytest.mark.slow
async def test_a_message_brings_its_files_into_a_run_that_is_under_way(stack, tmp_path):
    task = await stack.running(await begin(stack, f"wait {tmp_path / 'go'}"))
    big = await upload(stack.scheduler, "big.log", os.urandom(20 * MIB))

    await stack.send(task, MEASURE, attached_files=[big])
    (tmp_path / "go").touch()

    task = await stack.ended(task)
    assert task.run_count == 1
    assert (await stack.items(task, "tool"))[-1].tool.output.strip() == str(20 * MIB)


@pytest.mark.slow
@pytest.mark.parametrize(("then", "runs"), [("listen", 1), ("", 2), ("absorb", 2)])
async def test_a_message_in_mid_turn_brings_its_files(stack, then, runs):
    task = await stack.submit(f"think hm\nsay working\nwait offered\n{then}", "steered")
    await said(stack, task, "working")
    log = await upload(stack.scheduler, "app.log")

    await stack.send(task, "say heard", now=True, attached_files=[log])

    task = await stack.ended(task)
    assert task.run_count == runs
    assert re.search(rf"/{task.id}-{runs}-\w+/attached/\w+/app.log", prompts(stack, task)[-1])
    assert [item.artifact.title for item in await stack.items(task, "artifact")] == ["app.log"]


@pytest.mark.slow
async def test_a_file_that_the_agent_moved_away_can_be_attached_again(stack, tmp_path):
    stack.make_repository()
    logo = await upload(stack.scheduler, "logo.png", png())
    script = f'run mv "$SHIFTBOSS_TEST_HOME"/spool/*/attached/*/* .\nwait {tmp_path / "go"}'
    task = await stack.running(await begin(stack, script, attached_files=[logo]))

    await stack.send(task, MEASURE, attached_files=[logo])
    (tmp_path / "go").touch()

    task = await stack.ended(task)
    assert (task.state, task.run_count, task.changes.file_count) == (TASK_STATE_SUCCEEDED, 1, 1)
    assert (await stack.items(task, "tool"))[-1].tool.output.strip() == str(logo.size_bytes)


@pytest.mark.slow
async def test_the_files_follow_a_task_to_another_machine_and_to_its_reviewer(
    stack, join, reviewer
):
    stack.make_repository({".shiftboss.toml": 'check = "true"\n'})
    attic = await join("attic")
    spec = await upload(stack.scheduler, "spec.txt", b"the spec\n")
    script = f"run cat {attic.home.path}/spool/*/attached/*/* > copied"

    task = await begin(
        stack, script, attached_files=[spec], pinned_machine="attic", reviewer="kind"
    )
    task = await reviewed(reviewer, task)

    assert (task.state, task.machine) == (TASK_STATE_SUCCEEDED, "attic")
    assert task.changes.file_count == 1 and task.changes.added_lines == 1
    review = await stack.get(task_named("2"))
    assert [item.artifact.title for item in await stack.items(review, "artifact")] == ["spec.txt"]


def turned():
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "Maker"
    return saved(Image.new("RGB", (40, 20), "teal"), "JPEG", exif=exif)


def with_a_malformed_tag():
    """Give the text of the tag Make to the tag ImageWidth, which takes a number."""
    return turned().replace(b"\x01\x0f\x00\x02", b"\x01\x00\x00\x02", 1)


def animated():
    frames = [Image.new("RGB", (8, 8), colour) for colour in ("teal", "red")]
    return saved(frames[0], "GIF", save_all=True, append_images=frames[1:])


@pytest.mark.parametrize(
    ("make", "size", "colour"),
    [
        pytest.param(lambda: png(size=(8100, 81)), (2000, 20), (0, 128, 128), id="too wide"),
        pytest.param(turned, (20, 40), (0, 128, 128), id="turned"),
        pytest.param(with_a_malformed_tag, (20, 40), (0, 128, 128), id="malformed tag"),
        pytest.param(animated, (8, 8), (0, 128, 128), id="animated"),
        pytest.param(
            lambda: saved(Image.new("RGB", (8, 8), "teal"), "BMP"), (8, 8), (0, 128, 128), id="BMP"
        ),
        pytest.param(
            lambda: saved(Image.new("I;16", (8, 8), 32768), "TIFF"), (8, 8), (128,) * 3, id="16 bit"
        ),
    ],
)
def test_an_image_is_made_fit_for_every_vendor(make, size, colour):
    picture = images.for_model(make())

    image = Image.open(io.BytesIO(picture.content))
    assert (picture.mime_type, image.format, image.size) == ("image/png", "PNG", size)
    assert image.getpixel((4, 4)) == pytest.approx(colour, abs=4)  # JPEG is lossy.


def test_an_image_that_fits_is_unchanged_and_a_heavy_one_is_compressed():
    heavy = saved(Image.frombytes("RGBA", (700, 700), os.urandom(4 * 700 * 700)), "PNG")

    assert images.for_model(png()) == images.Picture("image/png", png())
    picture = images.for_model(heavy)
    assert picture.mime_type == "image/jpeg" and len(picture.content) <= MIB < len(heavy)


@pytest.mark.parametrize("content", [png()[:-30], png()[:20], b"BM is no bitmap", b"<svg/>"])
def test_what_a_vendor_would_refuse_is_no_image(content):
    assert images.for_model(content) is None
