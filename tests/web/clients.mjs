// Plays a user on a real client: `node - CLIENT URL ACTION...`. Prints what the page shows after each action.
const [client, url, ...actions] = process.argv.slice(2);
console.warn = (...words) => {
  throw new Error(`The client warns: ${words.join(" ")}`);
};

// A connection that breaks once `marker` has passed through it.
let marker = null;
async function fetchUntilMarker(...request) {
  const response = await fetch(...request);
  if (!marker) return response;
  const [wanted, reader] = [marker, response.body.getReader()];
  let seen = "";
  marker = null;
  const body = new ReadableStream({
    async pull(controller) {
      if (seen.includes(wanted)) {
        await reader.cancel();
        await new Promise((resolve) => setTimeout(resolve, 100));
        return controller.error(new TypeError("network error"));
      }
      const { value } = await reader.read();
      seen += new TextDecoder().decode(value);
      controller.enqueue(value);
    },
  });
  return new Response(body, response);
}

async function aiSdk() {
  const ai = await import(client);
  class Chat extends ai.AbstractChat {}
  let finished = () => {};
  const chat = new Chat({
    id: "007",
    transport: new ai.DefaultChatTransport({ api: `${url}/ai-sdk`, fetch: fetchUntilMarker }),
    sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
    onFinish: () => finished(),
    state: {
      status: "ready",
      messages: [],
      snapshot: (value) => structuredClone(value),
      pushMessage(message) {
        this.messages = [...this.messages, structuredClone(message)];
      },
      replaceMessage(index, message) {
        this.messages = this.messages.with(index, structuredClone(message));
      },
    },
  });
  const parts = () => chat.messages.filter((one) => one.role === "assistant").flatMap((one) => one.parts);
  const asking = () => parts().filter((part) => part.state === "approval-requested");
  const texts = (type) => parts().filter((part) => part.type === type).map((part) => part.text);
  return {
    send: (text) => chat.sendMessage({ text }),
    attach: () => chat.resumeStream(),
    retry: () => chat.regenerate(),
    async answer(approved) {
      const done = new Promise((resolve) => (finished = resolve));
      for (const part of asking()) await chat.addToolApprovalResponse({ id: part.approval.id, approved });
      await done;
    },
    async shown() {
      await ai.validateUIMessages({ messages: chat.messages.filter((one) => one.parts.length) });
      const outcome = (part) =>
        part.state === "output-denied" ? "The call was refused." : (part.output ?? part.errorText ?? null);
      return {
        texts: texts("text"),
        reasoning: texts("reasoning"),
        calls: parts().filter(ai.isToolUIPart).map((part) => [ai.getToolName(part), part.input, outcome(part)]),
        asking: asking().map((part) => part.toolCallId),
        error: chat.error?.message ?? null,
      };
    },
  };
}

async function agUi() {
  const { HttpAgent } = await import("@ag-ui/client");
  const agent = new HttpAgent({ url: `${url}/ag-ui`, threadId: "007", fetch: fetchUntilMarker });
  let error = null;
  async function run(parameters) {
    error = null;
    await agent
      .runAgent(parameters, { onRunErrorEvent: ({ event }) => void (error = event.message) })
      .catch((thrown) => (error = thrown.message));
  }
  const of = (role) => agent.messages.filter((one) => one.role === role);
  const outcome = (call) => {
    const content = of("tool").find((one) => one.toolCallId === call.id)?.content ?? null;
    return content?.startsWith("{") ? JSON.parse(content) : content;
  };
  return {
    send(content) {
      agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
      return run();
    },
    attach: run,
    retry: run,
    answer: (approved) =>
      run({
        resume: agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload: { approved } })),
      }),
    shown: () => ({
      texts: of("assistant").map((one) => one.content).filter(Boolean),
      reasoning: of("reasoning").map((one) => one.content),
      calls: of("assistant")
        .flatMap((one) => one.toolCalls ?? [])
        .map((call) => [call.function.name, JSON.parse(call.function.arguments), outcome(call)]),
      asking: agent.pendingInterrupts.map((one) => one.toolCallId),
      error,
    }),
  };
}

const open = client === "ag-ui" ? agUi : aiSdk;
let page = await open();
for (const action of actions) {
  const [verb, words] = action.split(/ (.*)/);
  if (verb === "break-at") marker = words;
  else if (verb === "reload") page = await open();
  else {
    if (verb === "approve" || verb === "deny") await page.answer(verb === "approve");
    else await page[verb](words);
    console.log(JSON.stringify(await page.shown()));
  }
}
