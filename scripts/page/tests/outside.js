// A model that speaks OpenAI's format, and a shop that speaks MCP. Tests tell both what to do.

/** @import { IncomingMessage, Server, ServerResponse } from "node:http" */
import { EventEmitter, once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

/** @typedef {{ tool: string, arguments: Record<string, any> }} Call */
/** @typedef {{ text?: string, heldBack?: string, calls?: Call[] }} Reply `heldBack` follows on `release`. */

export const FORM = {
  type: "object",
  properties: {
    street: { type: "string", title: "Street", description: "With its number" },
    parcels: { type: "integer", title: "Parcels", minimum: 1 },
    speed: { type: "string", title: "Speed", enum: ["std", "exp"], enumNames: ["Standard", "Express"] },
    insured: { type: "boolean", title: "Insured", default: false },
  },
  required: ["street", "parcels"],
};

/**
 * Listens on a free port of loopback, and gives the URL.
 * @param {Server} server
 */
export async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${/** @type {{ port: number }} */ (server.address()).port}`;
}

export class Outside {
  server = createServer(async (request, response) =>
    this.#serve(request, await json(request).catch(() => ({})), response),
  );
  /** @type {Map<string, Reply[]>} By the user's message, the model's replies in turn. */
  replies = new Map();
  /** @type {Call[]} The calls that the shop has run. */
  calls = [];
  /** @type {any[]} The answers to the shop's forms. */
  forms = [];
  /** @type {unknown} The content of the user's turn that the model saw last. */
  lastAsked;
  isShopHeld = false;
  isModelDown = false;
  #events = new EventEmitter();

  release() {
    this.isShopHeld = false;
    this.#events.emit("release");
  }

  /**
   * @param {IncomingMessage} request
   * @param {any} body
   * @param {ServerResponse} response
   */
  async #serve(request, body, response) {
    if (request.method !== "POST") return response.writeHead(405).end();
    if (request.url?.startsWith("/mcp")) return this.#serveShop(body, response);
    if (this.isModelDown)
      return response.writeHead(400).end('{"error": {"message": "the model is being repaired"}}');
    /** @type {{ role: string, content: string }[]} */
    const messages = body.messages;
    const asked = messages.filter(({ role }) => role === "user");
    const since = messages.slice(messages.lastIndexOf(asked[asked.length - 1]));
    this.lastAsked = since[0].content;
    const round = since.filter(({ role }) => role === "assistant").length;
    const reply = this.replies.get(since[0].content)?.[round] ?? { text: `That is message ${asked.length}.` };
    const tool_calls = reply.calls?.map((call, index) => ({
      index,
      id: `call-${messages.length}-${index}`,
      type: "function",
      function: { name: call.tool, arguments: JSON.stringify(call.arguments) },
    }));
    const message = { role: "assistant", content: reply.text, tool_calls };
    const finish_reason = tool_calls ? "tool_calls" : "stop";
    const usage = { prompt_tokens: 412 + 90 * messages.length, completion_tokens: 38 };
    if (!body.stream) return sendJson(response, { choices: [{ message, finish_reason }], usage });
    sendEvent(response, { choices: [{ delta: message }] });
    if (reply.heldBack) await once(this.#events, "release");
    sendEvent(response, { choices: [{ delta: { content: reply.heldBack }, finish_reason }], usage });
    response.end("data: [DONE]\n\n");
  }

  /**
   * @param {any} message
   * @param {ServerResponse} response
   */
  async #serveShop({ id, method, params, result }, response) {
    const head = { jsonrpc: "2.0", id };
    if (result) this.#events.emit("form", result);
    if (id === undefined || result) return response.writeHead(202).end();
    if (method === "initialize") {
      const serverInfo = { name: "shop", version: "1" };
      return sendJson(response, {
        ...head,
        result: { protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo },
      });
    }
    if (method === "tools/list") {
      const tools = ["lookup", "refund", "email", "ship"].map((name) => ({
        name,
        inputSchema: { type: "object", properties: { amount: { type: "number" } } },
        annotations: { readOnlyHint: name === "lookup" },
      }));
      return sendJson(response, { ...head, result: { tools } });
    }
    if (method !== "tools/call")
      return sendJson(response, { ...head, error: { code: -32601, message: "no such method" } });

    const { name: tool, arguments: given } = params;
    this.calls.push({ tool, arguments: given });
    if (this.isShopHeld) await once(this.#events, "release");
    if (tool === "ship") {
      const form = { message: "Where should it go?", requestedSchema: FORM };
      sendEvent(response, { jsonrpc: "2.0", id: "form", method: "elicitation/create", params: form });
      this.forms.push(...(await once(this.#events, "form")));
    }
    /** @type {Record<string, string>} */
    const texts = {
      lookup: `Order ${given.order}: desk lamp, 49.00, delivered`,
      refund: `Refunded ${given.amount}`,
    };
    sendEvent(response, { ...head, result: { content: [{ type: "text", text: texts[tool] ?? "Sent" }] } });
    response.end();
  }
}

/**
 * @param {ServerResponse} response
 * @param {object} value
 */
function sendJson(response, value) {
  response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(value));
}

/**
 * @param {ServerResponse} response
 * @param {object} value
 */
function sendEvent(response, value) {
  if (!response.headersSent) response.writeHead(200, { "content-type": "text/event-stream" });
  response.write(`data: ${JSON.stringify(value)}\n\n`);
}
