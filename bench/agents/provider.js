// A stand-in for the three providers, which gives one answer to every prompt.

import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { WebSocketServer } from "ws";

export const ANSWER = "Greetings from the stand-in.";

/** @param {string} model */
function messageEvents(model) {
  const usage = { input_tokens: 100, output_tokens: 1 };
  const message = { id: "msg_1", type: "message", role: "assistant", model, content: [], usage };
  return [
    { type: "message_start", message },
    { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
    { type: "content_block_delta", index: 0, delta: { type: "text_delta", text: ANSWER } },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: "end_turn" }, usage: { output_tokens: 50 } },
    { type: "message_stop" },
  ];
}

/** @param {string} model */
function responseEvents(model) {
  const response = { id: `resp_${crypto.randomUUID()}`, object: "response", model };
  const content = [{ type: "output_text", text: ANSWER }];
  const item = { type: "message", id: "msg_1", role: "assistant", content };
  const usage = { input_tokens: 100, output_tokens: 50, total_tokens: 150 };
  return [
    { type: "response.created", response: { ...response, status: "in_progress" } },
    { type: "response.output_item.done", output_index: 0, item },
    { type: "response.completed", response: { ...response, status: "completed", usage } },
  ];
}

/** @param {string} text */
function generated(text) {
  return {
    candidates: [{ content: { role: "model", parts: [{ text }] }, finishReason: "STOP" }],
    usageMetadata: { promptTokenCount: 100, candidatesTokenCount: 50, totalTokenCount: 150 },
  };
}

/**
 * The events of a streamed answer, or one JSON value.
 * @param {string} path
 * @param {string} model
 */
function answerTo(path, model) {
  switch (path.split(/[/:]/).at(-1)) {
    case "messages":
      return messageEvents(model);
    case "responses":
      return responseEvents(model);
    case "streamGenerateContent":
      return [generated(ANSWER)];
    case "generateContent":
      // Gemini CLI first asks a small model how hard the prompt is.
      return generated('{"complexity_reasoning": "Hard.", "complexity_score": 99}');
    default:
      return { input_tokens: 100, totalTokens: 100, data: [] };
  }
}

/** Starts the stand-in on a free port. `calls` has a line for each call that has reached it. */
export async function startProvider() {
  /** @type {string[]} */
  const calls = [];
  const server = createServer(async (request, response) => {
    const path = request.url?.split("?")[0] ?? "";
    const { model = "" } = JSON.parse((await text(request)) || "{}");
    calls.push(`${request.method} ${path} ${model}`.trim());
    const answer = answerTo(path, model);
    if (Array.isArray(answer)) {
      /** @param {object} event */
      const name = (event) => ("type" in event ? `event: ${event.type}\n` : "");
      response.setHeader("content-type", "text/event-stream");
      response.end(answer.map((it) => `${name(it)}data: ${JSON.stringify(it)}\n\n`).join(""));
    } else {
      response.setHeader("content-type", "application/json");
      response.end(JSON.stringify(answer));
    }
  });
  new WebSocketServer({ server }).on("connection", (socket) => {
    socket.on("error", () => socket.terminate());
    socket.on("message", (message) => {
      const { model } = JSON.parse(String(message));
      calls.push(`WebSocket ${model}`);
      for (const event of responseEvents(model)) socket.send(JSON.stringify(event));
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  return { url: `http://127.0.0.1:${port}`, calls, stop: () => server.close() };
}
