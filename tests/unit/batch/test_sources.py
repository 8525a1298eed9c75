"""Source text in a manifest, and the rounds in which a batch writes and compares its files."""

import json
from contextlib import closing
from unittest.mock import Mock

import pytest

from kernelgate.batch.copies import Files, collect
from kernelgate.batch.job import Job, own_digests
from kernelgate.batch.manifest import read_manifest
from kernelgate.batch.rounds import rounds
from kernelgate.session.options import Options


def entries_of(folder, texts, encoding="utf-8"):
    lines = ({"problem_source": "problem", "candidate_source": text} for text in texts)
    text = "\r\n".join(json.dumps(line, ensure_ascii=False) for line in lines)
    (folder / "all.jsonl").write_text(text, encoding)
    return read_manifest(folder / "all.jsonl", folder / "out.jsonl")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_source_text_reaches_its_file_unchanged(tmp_path, encoding):
    texts = ["s = '\u2212\u00a0\u200b\ufeff\ufffd\u2028\x85'\r\n\tcaf\u00e9\n", "", "# a\n"]
    entries = entries_of(tmp_path, texts, encoding)
    assert not (tmp_path / "out.sources").exists()
    for entry in entries:
        entry.write_sources()
    assert [entry.candidate.read_bytes().decode() for entry in entries] == texts
    assert {entry.problem.read_text() for entry in entries} == {"problem"}


def test_an_id_and_a_path_stay_when_other_lines_change_and_equal_samples_all_count(tmp_path):
    first, again, other = entries_of(tmp_path, ["a", "a", "b"])
    assert len({first.id, again.id, other.id}) == 3
    assert entries_of(tmp_path, ["c", "b", "a"])[1:] == [other, first]


def test_an_edited_copy_is_written_again_and_an_intact_one_is_left(tmp_path):
    (entry,) = entries_of(tmp_path, ["a"])
    entry.write_sources()
    entry.candidate.write_text("edited")
    before = entry.problem.stat().st_ino
    entry.write_sources()
    assert (entry.candidate.read_text(), entry.problem.stat().st_ino) == ("a", before)


def test_the_copies_are_not_sent_to_a_cluster(tmp_path):
    entries = entries_of(tmp_path, ["a"])
    entries[0].write_sources()
    sent = collect(tmp_path / "all.jsonl", entries, tmp_path / "out.jsonl")
    assert list(sent.files) == [tmp_path / "all.jsonl"]


def test_a_node_without_the_files_writes_the_text_into_its_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("ray"), "get_gpu_ids", list)
    from kernelgate.batch import node

    monkeypatch.setattr(node, "LocalExecutor", local := Mock())
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.chdir(tmp_path)
    job = Job(entries_of(tmp_path, ["a"])[0], Options())
    with closing(node.NodeExecutor("cpu", 1)) as executor:
        executor.prepare(node.Driver(own_digests(), tmp_path, "1", Files({tmp_path / "absent"})))
        executor.build(job)
        (moved,) = local.return_value.build.call_args.args
        assert not job.entry.candidate.exists()
        job.entry.write_sources()
        assert (moved.entry.candidate.read_text(), moved.key()) == ("a", job.key())


@pytest.mark.parametrize(
    ("new", "stale", "first", "compared"),
    [
        (range(600), [], range(500), 500),
        ([599], [3, 550], [599, 3], 500),
        ([], [520, 590], [520], 521),
        ([], [], [], 600),
    ],
)
def test_a_large_batch_starts_before_all_is_compared_and_leaves_nothing_out(
    tmp_path, new, stale, first, compared
):
    entries = entries_of(tmp_path, ["a"] * 600)
    numbers, asked = {entry.id: number for number, entry in enumerate(entries)}, []

    def is_done(task):
        asked.append(number := numbers[task.job.entry.id])
        return number not in new and number not in stale

    jobs = [Job(entry, Options()) for entry in entries]
    found = rounds(jobs, lambda name: numbers[name] not in new, is_done)
    start = next(found)
    assert ([numbers[task.job.entry.id] for task in start[0]], len(asked)) == (
        list(first),
        compared,
    )
    every = [start, *found]
    ran = [numbers[task.job.entry.id] for tasks, _ in every for task in tasks]
    assert sorted(ran) == sorted([*new, *stale])
    assert sum(done for _, done in every) == 600 - len(ran)
