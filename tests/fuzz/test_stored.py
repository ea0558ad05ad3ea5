"""A damaged snapshot, backup or bundle is refused, or is as good as the original."""

import asyncio
import base64
import hashlib
import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError
from redis.asyncio import Redis

from gridwarden.events.errors import GridwardenError, InputError
from gridwarden.models.bundle import _SCORERS, PRETRAINED, load_bundle, unpack_bundle
from gridwarden.models.trees.routed import RoutedForests
from gridwarden.streams.store import backups, snapshots
from gridwarden.streams.store.shards import Progress, ShardStore
from tests.fuzz.mutation import damaged_arrays, damaged_bytes, damaged_document, tries

ARRAYS = {"a": np.arange(40), "b": np.ones(9, "V12"), "none": np.zeros(0, "f4")}


def same(arrays):
    return [(n, a.dtype, a.tobytes()) for n, a in arrays.items()] == [
        (n, a.dtype, a.tobytes()) for n, a in ARRAYS.items()
    ]


def damaged_json(rng, text):
    if rng.random() < 0.5:
        return damaged_bytes(rng, text)
    return json.dumps(damaged_document(rng, json.loads(text))).encode()


def test_snapshots(rng, redis_url):
    async def run():
        async with Redis.from_url(redis_url) as redis:
            for _ in tries(300):
                await redis.delete("s")
                text = (await snapshots.write(redis, "s", ARRAYS, 7)).model_dump_json().encode()
                if rng.random() < 0.2:
                    await redis.lset("s", 1, damaged_bytes(rng, await redis.lindex("s", 1)))
                else:
                    text = damaged_json(rng, text)
                try:
                    manifest = snapshots.Manifest.model_validate_json(text)
                    arrays = await snapshots.read(redis, manifest)
                except (ValidationError, snapshots.DamagedSnapshotError):
                    continue
                assert same(arrays)
                assert manifest.next_step == 7

    asyncio.run(run())


async def small_backup(redis, path):
    await redis.flushall()
    store = ShardStore(redis, "p", "meters", 0, 1)
    await store.claim()
    await store.commit(Progress(offsets={"t/0": 4}), {0: ["tick", 1, 0]}, {}, {"v": "1"}, [])
    await store.save_snapshot(ARRAYS, store.commits, 0)
    await backups.back_up(redis, "p", path)
    with zipfile.ZipFile(path) as archive:
        return store, {name: archive.read(name) for name in archive.namelist()}


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_a_refused_backup_changes_nothing_and_an_accepted_one_loads(rng, redis_url, tmp_path):
    async def run(path):
        async with Redis.from_url(redis_url) as redis:
            store, members = await small_backup(redis, path)
            for _ in tries(300):
                name = rng.choice([*members, None])
                damage = damaged_json if str(name).endswith("json") else damaged_bytes
                changed = {name: damage(rng, members[name])} if name else {}
                content = zipped(members | changed)
                path.write_bytes(content if name else damaged_bytes(rng, content))
                before = (await redis.info("persistence"))["rdb_changes_since_last_save"]
                try:
                    await backups.restore(redis, "p", path, replace=True)
                except GridwardenError:
                    assert (await redis.info("persistence"))[
                        "rdb_changes_since_last_save"
                    ] == before
                else:
                    # Another number of shards or a newer format is for a worker to refuse.
                    await redis.hset("{p:meters:0}:head", mapping={"shards": 1, "format": 1})
                    manifest = (await store.peek()).snapshots[0]
                    assert not manifest.arrays or same(await store.load_snapshot(manifest))

    asyncio.run(run(tmp_path / "b.zip"))


def test_a_backup_that_unpacks_to_too_much_is_refused_unread(redis_url, tmp_path, monkeypatch):
    async def run(path):
        async with Redis.from_url(redis_url) as redis:
            _, members = await small_backup(redis, path)
            for name in members:
                path.write_bytes(zipped(members | {name: members[name] + b" " * 2**21}))
                with pytest.raises(InputError, match=f"{name} unpacks to over"):
                    await backups.restore(redis, "p", path, replace=True)
            path.write_bytes(zipped(members, zipfile.ZIP_BZIP2))
            with pytest.raises(InputError, match="compression"):
                await backups.restore(redis, "p", path, replace=True)

    monkeypatch.setattr(backups, "MOST_JSON_BYTES", 2**20)
    asyncio.run(run(tmp_path / "b.zip"))


def bundle_of(kind):
    if kind == RoutedForests.kind:
        base = bundle_of("forest")
        features = *base.features, replace(base.features[0], name="routed by")
        return replace(base, scorer=RoutedForests(base.scorer, [base.scorer]), features=features)
    folders = sorted(PRETRAINED.iterdir(), key=lambda each: (each / "weights.npz").stat().st_size)
    return next(bundle for bundle in map(load_bundle, folders) if bundle.scorer.kind == kind)


@pytest.mark.parametrize("kind", _SCORERS)
def test_a_bundle_that_loads_can_score(rng, kind):
    bundle = bundle_of(kind)
    original = json.loads(bundle.files()["model.json"]) | {"card": {}}
    values = np.random.default_rng(0).choice([0, 1, 2, -1, 240, np.nan], (8, len(bundle.features)))
    for _ in tries(40):
        where, arrays = rng.randrange(6), bundle.scorer.to_arrays()
        np.savez(file := io.BytesIO(), **(damaged_arrays(rng, arrays) if where > 1 else arrays))
        weights = file.getvalue() if where else damaged_bytes(rng, file.getvalue())
        # With the right hash, so that the damage gets past it.
        manifest = json.dumps(original | {"weights_sha256": hashlib.sha256(weights).hexdigest()})
        if where == 1:
            manifest = damaged_json(rng, manifest.encode()).decode(errors="replace")
        try:
            loaded = unpack_bundle(f"{base64.b64encode(weights).decode()}\n{manifest}")
        except InputError:
            continue
        verdicts, probabilities = loaded.classify(values)
        assert np.allclose(probabilities.sum(axis=1), 1, atol=1e-3)
        loaded.explain(values[0], int(verdicts[0]))
        assert loaded.digest
