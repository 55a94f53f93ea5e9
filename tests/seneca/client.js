// Sends messages with the real Seneca client, and prints each one's error and reply.
// Usage: node client.js PORT MESSAGES_AS_JSON
const [port, messages] = process.argv.slice(2);
const seneca = require("seneca")({ log: "silent", timeout: 30000 }).client({
  type: "http",
  host: "127.0.0.1",
  port: Number(port),
  pin: "role:crawler.plugin.downloader",
  timeout: 30000,
});

const act = (message) =>
  new Promise((resolve) =>
    seneca.act(message, (error, reply) => resolve({ error: error && error.message, reply })),
  );

seneca.ready(async () => {
  console.log(JSON.stringify(await Promise.all(JSON.parse(messages).map(act))));
  process.exit();
});
