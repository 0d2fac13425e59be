// What became of an application's work, and when one such outcome is worse than another.
import { setTimeout as sleep } from "node:timers/promises";

/** Work has resumed when this many numbers in a row have arrived. */
const RUN = 20;
/** How long work may stand still. Celery's client gives a result 20 s, and a lock's lease is 30 s. */
const PATIENCE_MS = 40_000;
/** How long work that later work has overtaken may still take. */
const GRACE_MS = 4000;

/** The first of RUN numbers in a row that are all above a mark. */
function startOfRun(numbers, mark) {
  const all = new Set(numbers);
  const startsRun = (first) => first > mark && Array.from({ length: RUN }, (_, at) => first + at).every((it) => all.has(it));
  return [...all].sort((a, b) => a - b).find(startsRun);
}

/** Waits for a run of each kind above its mark. Gives where they start, or nothing if the application dies or stalls. */
async function resumption(application, marks) {
  let [arrived, deadline] = [0, Date.now() + PATIENCE_MS];
  while (application.alive && Date.now() < deadline) {
    const starts = application.kinds.map((kind) => [kind, startOfRun(application.got(kind), marks[kind])]);
    if (starts.every(([, start]) => start)) return Object.fromEntries(starts);
    // The way up to a mark may be long on a busy machine.
    const now = Math.min(...application.kinds.map((kind) => application.got(kind).filter((it) => it <= marks[kind]).length));
    if (now > arrived) [arrived, deadline] = [now, Date.now() + PATIENCE_MS];
    await sleep(250);
  }
}

/** Starts to watch an application that is working. Gives a function to call when the fault is over, for the outcome. */
export function watch(application, framework, fault) {
  const before = application.progress();
  const earlierErrors = fault.strike ? application.said("error").length : 0;

  return async () => {
    const calm = Object.fromEntries(application.kinds.map((kind) => [kind, before[kind] + (framework.calm ?? 100)]));
    const resumedAt = await resumption(application, fault.strike ? application.progress() : calm);
    const last = application.progress();
    const lostOf = (kind) => {
      const got = new Set(application.got(kind));
      // Redis keeps no message for a subscriber that has yet to reconnect, and chance decides who reconnects first.
      const excused = (number) => fault.crashes && kind === "message" && number < resumedAt?.[kind];
      const due = (number) => number > before[kind] && number <= last[kind] && !excused(number);
      return application.sent(kind).filter((number) => due(number) && !got.has(number)).length;
    };
    const repeatsOf = (kind) => application.got(kind).length - new Set(application.got(kind)).size;
    const worstKind = (count) => Math.max(...application.kinds.map(count));

    for (const deadline = Date.now() + GRACE_MS; worstKind(lostOf) > 0 && Date.now() < deadline; ) await sleep(250);
    const errors = application.said("error");
    return {
      survived: application.alive,
      resumed: Boolean(resumedAt),
      arrived: worstKind((kind) => application.got(kind).length),
      lost: worstKind(lostOf),
      repeated: worstKind(repeatsOf),
      errors: errors.length - earlierErrors,
      overlaps: application.said("overlap").length,
      causes: [...new Set(errors.map((cause) => cause.slice(0, 160)))].slice(0, 4),
      lastWords: application.programs.filter(({ alive }) => !alive).map(({ log }) => log.slice(-1500)),
    };
  };
}

/** The ways in which the proxy's outcome is worse than that of one Redis, by more than chance explains. */
export function shortfalls(proxied, plain, framework, fault) {
  const chance = fault.crashes || (fault.stalls && framework.impatient) ? framework.inFlight : 0;
  const allowances = { lost: chance, repeated: chance, errors: chance, overlaps: 0 };
  return [
    ...["survived", "resumed"].filter((what) => plain[what] && !proxied[what]),
    // An application that has stopped on one Redis has stopped counting too.
    ...Object.keys(allowances).filter((what) => plain.resumed && proxied[what] > plain[what] + allowances[what]),
  ];
}

const FLAWLESS = { survived: true, resumed: true, lost: 0, repeated: 0, errors: 0, overlaps: 0 };

/**
 * A crash that catches the wrong command ends some programs on one Redis too, such as one busy Celery worker in four.
 * So it settles little if either side has stopped, unless the proxy has done as well as anything could.
 */
export function isInconclusive(proxied, plain, framework, fault) {
  const stopped = [proxied, plain].some(({ survived, resumed }) => !survived || !resumed);
  return Boolean(fault.crashes) && stopped && shortfalls(proxied, FLAWLESS, framework, fault).length > 0;
}

export function summary({ survived, resumed, arrived, lost, repeated, errors, overlaps }) {
  const state = survived ? (resumed ? "works" : "stuck") : "exited";
  return `${state}, ${arrived} arrived, ${lost} lost, ${repeated} repeated, ${errors} errors${overlaps ? `, ${overlaps} overlaps` : ""}`;
}
