// What happened between one look at the server's counts and the next.

const KEPT_SECONDS = 300;
const RECENT_SECONDS = 10;

export const now = () => performance.now() / 1000;

/** Counts over some time. A histogram's are keyed `name.0`, `name.1` and so on, and `name.sum`. */
export class Tally {
  constructor(bounds, seconds, parts) {
    Object.assign(this, { bounds, seconds, counts: {} });
    for (const part of parts) {
      for (const key in part) this.counts[key] = this.count(key) + part[key];
    }
  }

  count = (key) => this.counts[key] ?? 0;
  rate = (key) => this.count(key) / this.seconds;

  buckets(name) {
    const bounds = [...this.bounds[name.split(".")[0]], Infinity];
    return bounds.map((upTo, place) => ({ upTo, count: this.count(`${name}.${place}`) }));
  }

  size = (name) => this.buckets(name).reduce((sum, bucket) => sum + bucket.count, 0);
  mean = (name) => this.count(`${name}.sum`) / this.size(name);

  /** Estimated within its bucket, as Prometheus does. NaN if nothing was observed. */
  quantile(name, share) {
    let [rank, from] = [share * this.size(name), 0];
    for (const { upTo, count } of this.buckets(name)) {
      if (count && rank <= count) {
        return upTo === Infinity ? from : from + ((upTo - from) * rank) / count;
      }
      [rank, from] = [rank - count, upTo];
    }
    return NaN;
  }
}

export class History {
  #steps = [];
  #last = new Map(); // by server, for a load balancer may give each look to another

  add({ instance, seconds, bounds, traffic }) {
    const totals = new Map(traffic.map((each) => [`${each.version} ${each.model}`, each.counts]));
    const last = this.#last.get(instance);
    this.#last.set(instance, { seconds, totals, time: now() });
    Object.assign(this, { bounds, totals });
    for (const [key, { time }] of this.#last) if (isOld(time)) this.#last.delete(key);
    this.#steps = this.#steps.filter((step) => !isOld(step.time));
    if (!last || isOld(last.time)) return;
    const models = new Map();
    for (const { model, version, counts } of traffic) {
      const added = growth(counts, last.totals.get(`${version} ${model}`) ?? {});
      // A shadow runs batches too, but answers no request.
      if (added.requests) models.set(model, { ...models.get(model), [version]: added });
    }
    const span = seconds - last.seconds;
    const all = new Tally(bounds, span, [...models.values()].flatMap(Object.values)).counts;
    this.#steps.push({ time: now(), seconds: span, models, all });
  }

  /** A tally for each step: of the server, of one model, or of one of its versions. */
  steps(model, version) {
    return this.#steps.map((step) => ({
      time: step.time,
      tally: new Tally(this.bounds, step.seconds, countsIn(step, model, version)),
    }));
  }

  recent(model, version) {
    const end = this.#steps.at(-1)?.time;
    const steps = this.#steps.filter((step) => step.time > end - RECENT_SECONDS);
    const seconds = steps.reduce((sum, step) => sum + step.seconds, 0);
    return new Tally(
      this.bounds,
      seconds,
      steps.flatMap((step) => countsIn(step, model, version)),
    );
  }

  sinceLoad(model, version) {
    return new Tally(this.bounds, NaN, [this.totals.get(`${version} ${model}`) ?? {}]);
  }
}

const isOld = (time) => time < now() - KEPT_SECONDS;

function countsIn(step, model, version) {
  if (model === undefined) return [step.all];
  const versions = step.models.get(model) ?? {};
  return version === undefined ? Object.values(versions) : [versions[version] ?? {}];
}

function growth(counts, before) {
  if (counts.requests < before.requests) return counts; // it was unloaded, and began again
  const changes = Object.entries(counts).map(([key, value]) => [key, value - (before[key] ?? 0)]);
  return Object.fromEntries(changes.filter(([, change]) => change > 0));
}
