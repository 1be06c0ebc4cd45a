const form = document.getElementById("fire");
const table = document.getElementById("usage");
const texts = table.dataset; // The template translates them, so that the script needs no catalogue.
let latestUsageRequest = 0;

function fill(text, values) {
  return text.replace(/{(\w+)}/g, (_, name) => values[name]);
}

function send(method, path) {
  const headers = form.token.value ? { Authorization: `Token ${form.token.value}` } : {};
  return fetch(path, { method, headers, credentials: "omit", cache: "no-store" });
}

async function readUsage() {
  const response = await send("GET", "/api/usage/").catch(() => null);
  if (!response) return { caption: texts.noAnswer };
  const body = await response.json().catch(() => ({}));
  if (response.ok && body.limits) return { caption: fill(texts.plan, body), limits: body.limits };
  // A block, a ban or an outage is explained in `message`, and DRF explains a bad token in `detail`.
  return { caption: body.message ?? body.detail ?? fill(texts.failed, response) };
}

async function showUsage() {
  const request = ++latestUsageRequest;
  const { caption, limits = [] } = await readUsage();
  if (request !== latestUsageRequest) return; // A late answer may describe the customer chosen before.
  table.replaceChildren();
  table.createCaption().textContent = caption;
  for (const { name, limit, remaining, credits, overage } of limits) {
    const row = table.insertRow();
    row.insertCell().textContent = name;
    row.insertCell().append(Object.assign(document.createElement("progress"), { max: limit ?? 1, value: remaining ?? 1 }));
    row.insertCell().textContent = [
      limit === null ? texts.unlimited : fill(texts.left, { remaining: Math.max(remaining - credits, 0), limit }),
      credits && fill(texts.credits, { credits }),
      overage && fill(texts.overage, { overage }),
    ].filter(Boolean).join(", ");
  }
}

async function describe(response) {
  const { status, headers } = response;
  await response.text(); // A stream is charged as it ends.
  const present = ["Retry-After", "RateLimit"].filter((name) => headers.has(name));
  return [status, ...present.map((name) => `${name}: ${headers.get(name)}`)].join("  ");
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  for (let sent = 0; sent < event.submitter.value; sent++) {
    const line = document.createElement("div");
    line.textContent = await send(...form.call.value.split(" ")).then(describe, () => texts.noAnswer);
    document.getElementById("log").prepend(line);
    if (sent % 5 === 0) showUsage();
  }
  showUsage();
});
form.addEventListener("change", showUsage);
window.addEventListener("pageshow", showUsage); // This also fires after Back, when the figures are stale.
