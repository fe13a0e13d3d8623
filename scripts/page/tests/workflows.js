// The workflows that the tests serve.

/**
 * @param {string} nodeId
 * @param {string} type
 * @param {object} config
 */
export const node = (nodeId, type, config) => ({ nodeId, type, config });

/**
 * @param {string} outside The URL of the model and the shop.
 * @returns {Record<string, any>}
 */
export function workflowsFor(outside) {
  const url = `${outside}/mcp`;
  const model = { provider: "openai", model: "demo", baseUrl: outside, prices: { input: 3, output: 15 } };
  const requireApproval = [{ tool: "refund", editable: ["amount"] }, "email"];
  const agent = {
    ...model,
    prompt: "${payload.message}",
    attach: "${payload.files}",
    memory: { sessionId: "${payload.sessionId}" },
    servers: { shop: { url, requireApproval } },
  };
  const shape = (/** @type {string} */ id) => node(id, "MAPPER", { mapping: { content: "payload.content" } });
  const ask = (/** @type {object} */ config) => ({
    nodes: [node("ask", "ASK_INPUT", { prompt: "${payload.message}", ...config })],
  });
  const each = node("each", "SPLITTER", { itemsPath: "payload.items" });
  return {
    support: {
      description: "Helps a shop's customers, and refunds nothing until a person approves.",
      nodes: [node("intake", "API_TRIGGER", {}), node("agent", "AGENT", agent), shape("reply")],
    },
    refunds: {
      nodes: [each, node("pay", "MCP_TOOL_CALL", { url, tool: "refund", requireApproval, concurrency: 3 })],
    },
    review: ask({ risk: "LOW" }),
    managers: ask({ risk: "LOW", audience: ["erik"] }),
    note: ask({ kind: "TEXT", ttlSeconds: "${payload.ttl:-3600}" }),
    triage: ask({ options: ["billing", "<i>legal</i>"] }),
    crowd: {
      nodes: [each, node("ask", "ASK_INPUT", { prompt: "Is item ${payload.n} in order?", concurrency: 100 })],
    },
    machine: {
      steps: [
        { states: ["0", "greeted"], actions: [{ actor: "out", method: "print", arguments: "Hello" }] },
        { states: ["greeted", "end"], actions: [{ actor: "out", method: "error", arguments: "Goodbye" }] },
      ],
    },
  };
}

/** @param {Record<string, any>} workflows */
export function addSchedulesAndBudgets(workflows) {
  const failing = node("check", "SPLITTER", { itemsPath: "payload.missing" });
  workflows.watch = { schedule: { every: "1s", input: { message: "Check the queue" } }, nodes: [failing] };
  workflows.digest = { ...workflows.machine, schedule: { cron: "0 3 1 1 *", timezone: "Europe/Berlin" } };
  workflows.support.nodes[1].config.budget = [
    { maxCost: 0.05, per: "day" },
    { maxCalls: 10, per: "day", by: "${start.customer:-walk-in}" },
  ];
}
