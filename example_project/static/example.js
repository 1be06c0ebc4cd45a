const form = document.getElementById("fire");

function send(method, path) {
  const headers = form.token.value ? { Authorization: `Token ${form.token.value}` } : {};
  return fetch(path, { method, headers, credentials: "omit", cache: "no-store" });
}

async function showUsage() {
  const { plan, limits = [] } = await (await send("GET", "/api/usage/")).json();
  const table = document.getElementById("usage");
  table.replaceChildren();
  table.createCaption().textContent = `Plan: ${plan}`;
  for (const { name, limit, remaining } of limits) {
    const row = table.insertRow();
    row.insertCell().textContent = name;
    row.insertCell().append(Object.assign(document.createElement("progress"), { max: limit ?? 1, value: remaining ?? 1 }));
    row.insertCell().textContent = limit === null ? "unlimited" : `${remaining} of ${limit} left`;
  }
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  for (let sent = 0; sent < event.submitter.value; sent++) {
    const { status, headers } = await send(...form.call.value.split(" "));
    const wait = headers.has("Retry-After") ? `  Retry-After: ${headers.get("Retry-After")}` : "";
    document.getElementById("log").prepend(`${status}  RateLimit: ${headers.get("RateLimit")}${wait}\n`);
    if (sent % 5 === 0) showUsage();
  }
  showUsage();
});
form.addEventListener("change", showUsage);
showUsage();
