"""The usual way to serve a model with Faust: per event, a table, scikit-learn and a send.

It raises no alerts, checks no ids, gives no evidence and sees no neighbour's window, since that
may lie in another partition. Its models are fitted on noise. Unless it is `bare`, they also take
the region, as the shipped ones do, for which their pipelines need an encoder.
"""

import asyncio
import sys
import tempfile
from datetime import datetime
from typing import Any

import faust
import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, OrdinalEncoder, StandardScaler

from gridwarden.models.gas import GASES, gas_features

PARTITIONS = 4
WINDOW = 8


def build_app(kafka: str, prefix: str, folder: str, bare: bool) -> faust.App:
    app = faust.App(
        prefix,
        broker=f"kafka://{kafka}",
        datadir=folder,
        web_enabled=False,
        topic_allow_declare=False,
        topic_partitions=PARTITIONS,
    )
    verdicts, rng = app.topic(f"{prefix}.verdicts"), np.random.default_rng(0)
    gases = gas_features(rng.lognormal(3, 2, (1500, len(GASES))))

    def fitted(numbers: Any, regions: Any, model: Any, width: int, classes: int) -> Any:
        X = rng.random((1500, width))
        if not bare:
            X = np.column_stack([X.astype(object), [f"R-{n % 300 + 1}" for n in range(len(X))]])
            numbers = make_column_transformer((numbers, slice(0, width)), (regions, [width]))
        return make_pipeline(numbers, model).fit(X, rng.integers(classes, size=len(X)))

    bins, one_hot = KBinsDiscretizer(10, encode="ordinal"), OneHotEncoder(sparse_output=False)
    models = {
        "faults": fitted(bins, OrdinalEncoder(), CategoricalNB(), width=7, classes=6),
        "weather": fitted(StandardScaler(), one_hot, LogisticRegression(), width=14, classes=2),
        "equipment": ExtraTreesClassifier().fit(gases, gases[:, :7].argmax(axis=1)),
    }

    def add_agent(stream: str, model: Any) -> None:
        windows = app.Table(stream, default=list)

        async def score(events: faust.StreamT[dict[str, Any]]) -> None:
            async for event in events:
                subject = event.get("region") or event["asset_id"]
                time, earlier = datetime.fromisoformat(event["time"]), windows[subject]
                now, row = time.timestamp(), list(event["attributes"].values())
                windows[subject] = [*earlier, now][-WINDOW:]
                if stream == "equipment":
                    row = gas_features([row])[0]
                else:
                    row += [time.month, time.weekday(), time.hour]
                    row += [sum(now - t < 3600 * hours for t in earlier) for hours in (1, 6, 24)]
                    row += [] if bare else [subject]
                chances = model.predict_proba(np.array([row], float if bare else object))[
                    0
                ].tolist()
                verdict = {"subject": subject, "time": event["time"], "probabilities": chances}
                await verdicts.send(key=subject, value=verdict)

        app.agent(app.topic(f"{prefix}.{stream}", key_type=bytes), name=stream)(score)

    for stream, model in models.items():
        add_agent(stream, model)
    return app


if __name__ == "__main__":
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    with tempfile.TemporaryDirectory() as scratch:
        app = build_app(*sys.argv[1:3], scratch, bare="bare" in sys.argv[3:])
        faust.Worker(app, loop=loop, loglevel="critical", quiet=True).execute_from_commandline()
