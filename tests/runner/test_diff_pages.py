"""Where a diff is cut into pages, and what each page says of a file that is split."""

import random

import pytest

from shiftboss_common.git.diff_parser import parse_files
from shiftboss_runner.repo_ops.diff_pages import paginate

PAGE_BYTES = 200


def file_diff(chance, name, hunks):
    """Return a file's diff. Each line holds its numbers in the old and the new file."""
    lines, old, new = [f"diff --git a/{name} b/{name}", f"--- a/{name}", f"+++ b/{name}"], 1, 1
    for _ in range(hunks):
        old, new = old + 10, new + 10
        lines.append(f"@@ -{old},9 +{new},9 @@ context")
        for prefix in chance.choices("+- ", k=chance.randint(1, 20)):
            filler = chance.choice(["", "", "", "é", "diff --git +-" * 40])
            lines.append(f"{prefix}{old} {new} {filler}")
            old, new = old + (prefix != "+"), new + (prefix != "-")
    return "".join(f"{line}\n" for line in lines)


@pytest.mark.parametrize("seed", range(20))
def test_each_page_can_be_read_alone(tmp_path, seed):
    chance = random.Random(seed)
    patch = "".join(file_diff(chance, f"f{n}", chance.choice([0, 0, 1, 4])) for n in range(8))
    whole = {file.path: file for file in parse_files([patch])}
    (path := tmp_path / "patch").write_bytes(data := patch.encode())

    with path.open("rb") as file:
        pages = paginate(file.fileno(), PAGE_BYTES)

    texts = [data[page.offset : page.offset + page.size].decode() for page in pages]
    assert "".join(texts) == patch and max(page.size for page in pages) <= PAGE_BYTES
    for page, text in zip(pages, texts, strict=True):
        if not (split := page.split_file):
            assert all(file == whole[file.path] for file in parse_files([text]))
            continue
        file = whole[parse_files([split.header])[0].path]
        assert (split.added_lines, split.removed_lines) == (file.added_lines, file.removed_lines)
        assert text.endswith("\n") or "\n" not in text
        line_start = data.rfind(b"\n", 0, page.offset) + 1
        assert split.line_prefix == data[line_start : page.offset][:1].decode()
        first = text.partition("\n")[2] if split.line_prefix else text
        if split.part > 1 and first.startswith(("+", "-", " ")):
            assert first[1:].startswith(f"{split.old_line} {split.new_line} ")


def test_an_empty_diff_has_one_page(tmp_path):
    with (tmp_path / "patch").open("w+b") as file:
        assert [page.size for page in paginate(file.fileno(), PAGE_BYTES)] == [0]
