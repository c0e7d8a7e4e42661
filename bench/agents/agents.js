// Each agent, set up as docs/guides/coding-agents.md says and with nothing more.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const PROMPT = "Say hello.";
const installed = (path) => fileURLToPath(new URL(`node_modules/${path}`, import.meta.url));
const codex = [installed(".bin/codex"), "exec", "--skip-git-repo-check", PROMPT];

/** By name, the command, variables and files that point an agent at a gateway. */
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

/** Runs an agent in an empty home until it ends, or for `secondsMax`. */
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
  const timer = setTimeout(() => process.kill(-child.pid, "SIGKILL"), secondsMax * 1000);
  const [exitCode] = await once(child, "close");
  clearTimeout(timer);
  return { exitCode, output, seconds: (performance.now() - start) / 1000 };
}
