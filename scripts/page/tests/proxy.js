// A reverse proxy that serves the workers under a path of its own, and takes them in turn.

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @import { Socket } from "node:net" */
import { createServer, request as forward } from "node:http";

export const PREFIX = "/board";

export class ReverseProxy {
  server = createServer((request, response) => this.#pass(request, response));
  /** @type {string[]} The workers' URLs. */
  targets = [];
  /** @type {Set<string>} Those that have had a request. */
  used = new Set();
  /** While this is set, a worker gets each POST, and its reply is lost. */
  losesReplies = false;
  /** @type {Socket[]} */
  #sockets = [];
  #turn = 0;

  constructor() {
    this.server.on("connection", (socket) => this.#sockets.push(socket));
  }

  /** All that has passed between it and the browsers, in both directions and with headers. */
  get bytes() {
    return this.#sockets.reduce((sum, socket) => sum + socket.bytesRead + socket.bytesWritten, 0);
  }

  /**
   * @param {IncomingMessage} request
   * @param {ServerResponse} response
   */
  #pass(request, response) {
    const { url = "", method, headers } = request;
    if (!url.startsWith(`${PREFIX}/`)) return response.writeHead(404).end();
    const target = this.targets[this.#turn++ % this.targets.length];
    this.used.add(target);
    const onward = forward(target + url.slice(PREFIX.length), { method, headers, agent: false }, (reply) => {
      if (this.losesReplies && method === "POST") return response.destroy();
      response.writeHead(reply.statusCode ?? 502, reply.headers).flushHeaders();
      reply.on("error", () => response.destroy()).pipe(response);
    });
    onward.on("error", () =>
      response.headersSent ? response.destroy() : response.writeHead(502).end("Bad gateway"),
    );
    response.on("close", () => onward.destroy());
    request.pipe(onward);
  }
}
