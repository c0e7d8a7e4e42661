// The server under test, with default settings but for its providers, key, contact and rules.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

export const KEY = "key-of-alice";
export const USER_PATH = "/eng/alice";
export const CONTACT = "#ai-help";
const ADMIN_TOKEN = "admin-token-for-the-agent-checks";

/**
 * @param {string} folder
 * @param {string} providerUrl
 * @param {object[]} rules
 */
export async function startGateway(folder, providerUrl, rules) {
  const config = {
    providers: [
      { name: "openai", api: "openai", url: `${providerUrl}/v1` },
      { name: "anthropic", api: "anthropic", url: providerUrl },
      { name: "gemini", api: "gemini", url: providerUrl },
    ],
    keys: [{ key: KEY, user_path: USER_PATH }],
    contact: CONTACT,
    rules: rules.map((rule) => ({ user_path: USER_PATH, ...rule })),
  };
  await writeFile(join(folder, "config.yaml"), JSON.stringify(config));
  const flags = ["serve", "--config", "config.yaml", "--listen", "127.0.0.1:0"];
  const child = spawn(resolve(process.env.TOKENWEIR ?? "target/release/tokenweir"), flags, {
    cwd: folder,
    env: { TOKENWEIR_ADMIN_TOKEN: ADMIN_TOKEN, TOKENWEIR_LOG: "error" },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const url = await addressOf(child.stdout);
  return {
    url,
    /** @param {object} usage */
    async record(usage) {
      const answer = await fetch(`${url}/api/v1/record`, {
        method: "POST",
        headers: { authorization: `Bearer ${ADMIN_TOKEN}`, "content-type": "application/json" },
        body: JSON.stringify({ user_path: USER_PATH, ...usage }),
      });
      if (!answer.ok) throw new Error(await answer.text());
    },
    async stop() {
      child.kill();
      await once(child, "exit");
    },
  };
}

/** @param {NodeJS.ReadableStream} output */
async function addressOf(output) {
  for await (const line of createInterface(output)) {
    const address = line.match(/listening on \S*?(127\.0\.0\.1:\d+)/);
    if (address) return `http://${address[1]}`;
  }
  throw new Error("the server did not start");
}
