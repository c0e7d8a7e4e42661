// Runs each agent through each situation. Start it with scripts/agents.

import { mkdtemp, rm } from "node:fs/promises";
import { networkInterfaces, tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { AGENTS, runAgent } from "./agents.js";
import { KEY, startGateway } from "./gateway.js";
import { startProvider } from "./provider.js";
import { SITUATIONS } from "./situations.js";

/** @import { Situation } from "./situations.js" */

/** About how long an agent keeps a processor busy before its first call. */
const START_UP_MS = 5000;

/**
 * @param {(typeof AGENTS)[string]} setUp
 * @param {Situation} situation
 */
async function tryAgent(setUp, situation) {
  const folder = await mkdtemp(join(tmpdir(), "tokenweir-agents-"));
  const provider = await startProvider();
  const gateway = await startGateway(folder, provider.url, situation.rules);
  try {
    if (situation.used) await gateway.record(situation.used);
    const agent = setUp(gateway.url, situation.key ?? KEY);
    const run = await runAgent(agent, join(folder, "home"), situation.secondsMax);
    return { ...run, calls: provider.calls };
  } finally {
    await gateway.stop();
    provider.stop();
    await rm(folder, { recursive: true, force: true, maxRetries: 3 });
  }
}

/**
 * @param {string} agent
 * @param {Awaited<ReturnType<typeof tryAgent>>} run
 * @param {Situation} expected
 */
function faultsOf(agent, run, expected) {
  const faults = expected.shows
    .filter((text) => !run.output.includes(text))
    .map((text) => `it did not show "${text}"`);
  if (run.exitCode === null) {
    faults.push("it did not end in time");
  } else if ((run.exitCode === 0) !== expected.succeeds) {
    faults.push(`it exited with ${run.exitCode}`);
  }
  if (run.seconds < expected.secondsMin) faults.push("it did not pause");
  if (agent === "codex-websocket" && run.calls.some((call) => call.startsWith("POST"))) {
    faults.push("it fell back on HTTP");
  }
  return faults;
}

if (Object.keys(networkInterfaces()).join() !== "lo") {
  throw new Error("the agents run only where loopback is all there is; use scripts/agents");
}

/**
 * Makes one run and prints how it went. Returns whether it went as it should.
 * @param {(typeof runs)[number]} run
 */
async function check({ name, agent, setUp, situation }) {
  const run = await tryAgent(setUp, situation);
  const faults = faultsOf(agent, run, situation);
  console.log(`${faults.length ? "FAILED" : "ok    "} ${name}, ${run.seconds.toFixed(1)} s`);
  if (faults.length) {
    console.log([...faults, "The provider got:", ...run.calls, "The agent wrote:"].join("\n"));
    console.log(run.output);
  } else {
    const shown = run.output.split("\n").findLast((line) => line.includes(situation.shows[0]));
    console.log(`       ${shown?.trim()}`);
  }
  return faults.length === 0;
}

const words = process.argv.slice(2);
const runs = Object.entries(SITUATIONS).flatMap(([situationName, situation]) =>
  Object.entries(AGENTS).map(([agent, setUp]) => ({
    name: `${situationName} ${agent}`,
    agent,
    setUp,
    situation,
  })),
);
const checks = [];
for (const run of runs.filter(({ name }) => words.every((word) => name.includes(word)))) {
  const checking = check(run);
  checks.push(checking);
  // The next run begins while this one pauses.
  await (run.situation.secondsMin > 0 ? sleep(START_UP_MS) : checking);
}
const passed = (await Promise.all(checks)).filter(Boolean).length;
console.log(`${passed} of ${checks.length} runs went as they should`);
process.exit(passed > 0 && passed === checks.length ? 0 : 1);
