// Each agent, set up as docs/guides/coding-agents.md says and with nothing more.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

/**
 * @typedef {object} SetUp
 * @property {[string, ...string[]]} command
 * @property {Record<string, string>} variables
 * @property {Record<string, string>} files By their path in the agent's home.
 */

const PROMPT = "Say hello.";
/** @param {string} path */
const installed = (path) => fileURLToPath(new URL(`node_modules/${path}`, import.meta.url));
/** @type {SetUp["command"]} */
const codex = [installed(".bin/codex"), "exec", "--skip-git-repo-check", PROMPT];

/**
 * By name, what points an agent at a gateway.
 * @type {Record<string, (url: string, key: string) => SetUp>}
 */
export const AGENTS = {
  "claude-code": (url, key) => ({
    command: [installed(`@anthropic-ai/claude-code-linux-${process.arch}/claude`), "-p", PROMPT],
    variables: { ANTHROPIC_BASE_URL: url, ANTHROPIC_AUTH_TOKEN: key },
    files: {},
  }),
  "codex-http": (url, key) => ({
    command: codex,
    variables: { TOKENWEIR_KEY: key },
    files: {
      ".codex/config.toml": `model_provider = "tokenweir"

[model_providers.tokenweir]
name = "tokenweir"
base_url = "${url}/v1"
env_key = "TOKENWEIR_KEY"
`,
    },
  }),
  "codex-websocket": (url, key) => ({
    command: codex,
    variables: { CODEX_API_KEY: key },
    files: { ".codex/config.toml": `openai_base_url = "${url}/v1"\n` },
  }),
  "gemini-cli": (url, key) => ({
    command: [installed(".bin/gemini"), "--skip-trust", "-p", PROMPT],
    variables: { GOOGLE_GEMINI_BASE_URL: url, GEMINI_API_KEY: key },
    files: {
      ".gemini/settings.json": '{ "security": { "auth": { "selectedType": "gemini-api-key" } } }',
    },
  }),
};

/**
 * Runs an agent in an empty home until it ends, or for `secondsMax`.
 * @param {SetUp} setUp
 * @param {string} home
 * @param {number} secondsMax
 * @returns {Promise<{ exitCode: number | null, output: string, seconds: number }>}
 */
export async function runAgent({ command, variables, files }, home, secondsMax) {
  const project = join(home, "project");
  await mkdir(project, { recursive: true });
  for (const [name, text] of Object.entries(files)) {
    await mkdir(dirname(join(home, name)), { recursive: true });
    await writeFile(join(home, name), text);
  }
  const path = `${dirname(process.execPath)}:/usr/bin:/bin`;
  const start = performance.now();
  const child = spawn(command[0], command.slice(1), {
    cwd: project,
    env: { HOME: home, TMPDIR: home, PATH: path, ...variables },
    stdio: ["ignore", "pipe", "pipe"],
    // An agent starts programs of its own, so it gets a process group to end them by.
    detached: true,
  });
  let output = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream.on("data", (text) => {
      output += text;
    });
  }
  const timer = setTimeout(
    () => child.pid && process.kill(-child.pid, "SIGKILL"),
    secondsMax * 1000,
  );
  const [exitCode] = await once(child, "close");
  clearTimeout(timer);
  return { exitCode, output, seconds: (performance.now() - start) / 1000 };
}
