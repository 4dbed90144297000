// A real OpenID Connect provider on loopback, which takes any name with any password.
// Arguments: the directory of the tests' packages, and the portal's address. It prints its own.

import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";

const [tools, portal] = process.argv.slice(2);
const { default: Provider } = await import(`${tools}/node_modules/oidc-provider/lib/index.js`);

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
// Not the portal's host, so that the way back is from another site.
const issuer = `http://localhost:${server.address().port}`;
// The subject "ann/1" has the name ann at first, and the name in the file "renamed" once that exists.
const nameOf = (sub) => (existsSync("renamed") ? readFileSync("renamed", "utf8") : sub.split("/")[0]);
const provider = new Provider(issuer, {
  clients: [{ client_id: "portal", client_secret: "sesame", redirect_uris: [`${portal}/sign-in/oidc/callback`] }],
  pkce: { required: () => true },
  claims: { openid: ["sub"], profile: ["campus_name"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, campus_name: `${nameOf(sub)}@uni.example` }) }),
});
server.on("request", provider.callback());
console.log(`issuer ${issuer}`);
process.stdin.on("end", () => process.exit()).resume();
