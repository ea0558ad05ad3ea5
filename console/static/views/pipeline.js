// The health of the service itself, and the records that it could not use.

import { address } from "../api.js";
import { h } from "../dom.js";
import { chart } from "../draw/chart.js";
import { count, duration, number, words } from "../format.js";
import { redraw, send, watch } from "../live.js";
import { Steady, button, card, empty, isOperator, table, unloaded } from "../widgets.js";

/** Upper bounds in seconds, as in the shards' reports. */
const LATENCY_BUCKETS = [0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300];
const [KEPT_SECONDS, RATE_SECONDS] = [300, 10];
const [MOST_LETTERS, MOST_PAYLOAD] = [25, 2000];
const steady = new Steady();
const redriven = new Set();
/** The jobs' totals at each recent report, from which rates follow. */
let samples = [];

const sum = (values) => values.reduce((total, value) => total + value, 0);

export function pipelineView() {
  const resource = watch(address("pipeline"), 2);
  const pipeline = resource.data;
  if (!pipeline) return unloaded(resource);
  const { kafka, redis, status } = pipeline;
  const shards = status?.shards ?? [];
  if (status && samples.at(-1)?.now !== status.now) {
    const jobs = new Map(
      [...Map.groupBy(shards, (shard) => shard.job)].map(([job, own]) => [job, totals(own)]),
    );
    samples = [
      ...samples.filter((each) => each.now > status.now - KEPT_SECONDS),
      { now: status.now, jobs },
    ];
  }
  const served = shards.filter((shard) => shard.owner).length;
  const behind = Math.max(0, ...shards.map((shard) => shard.lag_seconds));
  return h(
    "section.detail",
    h(
      "div.tiles",
      tile("Kafka", kafka ? "answers" : "no answer", !kafka),
      tile("Redis", redis ? "answers" : "no answer", !redis),
      tile("Workers", count(status?.workers.length), !status?.workers.length),
      tile("Shards served", `${served} of ${shards.length}`, served < shards.length),
      tile("Behind by", served ? duration(behind) : "–"),
      tile(
        "Dead letters",
        count(sum(shards.flatMap((shard) => Object.values(shard.dead_letters)))),
      ),
    ),
    card(
      "Jobs",
      shards.length
        ? h("div.columns.wide-left", jobTable(status.now), throughput())
        : empty("No worker has reported yet"),
    ),
    deadLetters(),
  );
}

const tile = (name, value, abnormal) =>
  h(
    "div.card.tile",
    h("span.quiet", name),
    h("strong", abnormal && h("span.tag.strong", "fault"), value),
  );

function totals(shards) {
  const all = (value) => shards.map(value).filter((each) => each != null);
  return {
    shards: shards.length,
    served: shards.filter((shard) => shard.owner).length,
    events: sum(all((shard) => sum(Object.values(shard.events)))),
    lag: sum(all((shard) => shard.lag)),
    lastEvent: Math.max(...all((shard) => shard.last_event)),
    snapshot: Math.min(...all((shard) => shard.snapshot)),
    latencies: shards[0].latency_counts.map((_, bucket) =>
      sum(all((shard) => shard.latency_counts[bucket])),
    ),
  };
}

/** Events a second up to this sample, of one job or of all. */
function rate(sample, job) {
  const earlier = samples.find((each) => each.now >= sample.now - RATE_SECONDS);
  const events = ({ jobs }) =>
    sum([...jobs].map(([name, own]) => (!job || name === job ? own.events : 0)));
  return earlier === sample
    ? null
    : Math.max(events(sample) - events(earlier), 0) / (sample.now - earlier.now);
}

function slowest(counts) {
  let left = sum(counts) * 0.99;
  if (!left) return "–";
  const bound = LATENCY_BUCKETS[counts.findIndex((each) => (left -= each) <= 0)];
  return bound ? `≤ ${number(bound)} s` : `> ${LATENCY_BUCKETS.at(-1)} s`;
}

function jobTable(now) {
  const sample = samples.at(-1);
  const age = (time) => (Number.isFinite(time) ? duration(now - time) : "–");
  const rows = [...sample.jobs].map(([job, own]) => [
    job,
    h("strong", job),
    own.served < own.shards ? h("span.tag.strong", `${own.served} of ${own.shards}`) : own.shards,
    count(own.events),
    count(rate(sample, job)),
    count(own.lag),
    slowest(own.latencies),
    age(own.lastEvent),
    age(own.snapshot),
  ]);
  return table(
    [
      "Job",
      "#Shards",
      "#Events",
      "#Per second",
      "#Unread",
      "#Latency, 99%",
      "#Quiet for",
      "#Snapshot age",
    ],
    rows,
  );
}

function throughput() {
  const points = samples.map((sample) => [sample.now * 1000, rate(sample)]);
  return chart({
    title: "Events a second, while this view is open",
    series: [{ name: "All jobs", points }],
    range: [0],
    height: 300,
  });
}

function deadLetters() {
  const resource = watch(address("dead-letters", { limit: MOST_LETTERS }), 3);
  if (!resource.data) return card("Dead letters", unloaded(resource));
  const rows = steady
    .order(resource.data.items, (letter) => letter.id)
    .map((letter) => [
      letter.id,
      [letter.topic, h("div.quiet", `partition ${letter.partition}, offset ${letter.offset}`)],
      h("strong", words(letter.reason)),
      h("details", h("summary", letter.detail), h("pre", payloadOf(letter))),
      isOperator() &&
        button(redriven.has(letter.id) ? "Sent again" : "Send again", () => redrive(letter), {
          disabled: redriven.has(letter.id),
        }),
    ]);
  return card(
    "Dead letters",
    rows.length
      ? h("div", steady.handlers, table(["From", "Reason", "Detail and payload", "#"], rows))
      : h("p.quiet", "None is on record."),
    rows.length >= MOST_LETTERS && h("p.more", `The latest ${MOST_LETTERS} are listed.`),
  );
}

function payloadOf({ payload }) {
  const bytes = Uint8Array.from(atob(payload.slice(0, MOST_PAYLOAD)), (letter) =>
    letter.charCodeAt(0),
  );
  return new TextDecoder().decode(bytes) + (payload.length > MOST_PAYLOAD ? "…" : "");
}

async function redrive({ id, topic }) {
  redriven.add(id);
  if (
    !(await send(
      `dead-letters/${encodeURIComponent(id)}/redrive`,
      undefined,
      `Sent again to ${topic}.`,
    ))
  )
    redriven.delete(id);
  redraw();
}
