// Starts Swagger UI on the service's OpenAPI document.
import { headerValue, send } from "./http.js";

const askedAt = Date.now();
const spec = await (await send("openapi.json")).json();
// A proxy may serve the service under a path of its own.
const root = new URL(".", location).href.replace(/\/$/, "");

// Swagger UI encodes every `%` of an id, also one that begins an escape.
const encodedOnce = (url) => root + url.slice(root.length).replace(/%25([0-9a-f]{2})/gi, "%$1");

// The example's user may have been deleted since the page loaded, so its event happens now, by the service's clock.
const exampleTime = spec.paths["/v1/events"].post.requestBody.content["application/json"].example.events[0].timestamp;
const sentNow = (body) => body?.replaceAll(exampleTime, exampleTime + Date.now() - askedAt);

// Swagger UI would leave the last answer on show when it refuses to send a request.
const validateParams =
  (original, { specActions }) =>
  (pathAndMethod, ...rest) => {
    specActions.clearResponse(...pathAndMethod);
    specActions.clearRequest(...pathAndMethod);
    return original(pathAndMethod, ...rest);
  };

// For an answer with no example, Swagger UI makes one up in which every flag is true. Its schema opens in place of that.
const withNoExample = Object.values(spec.paths)
  .flatMap((operations) => Object.values(operations))
  .map((operation) => operation.responses[200].content["application/json"])
  .filter((answer) => answer && !answer.example)
  .map((answer) => answer.schema.$ref);
const modelExample =
  (Original, { React }) =>
  (props) => {
    const isMadeUp = withNoExample.some((name) => props.schema?.get?.("$$ref")?.endsWith(name));
    const getConfigs = () => ({ ...props.getConfigs(), defaultModelRendering: isMadeUp ? "model" : "example" });
    return React.createElement(Original, { ...props, getConfigs });
  };

SwaggerUIBundle({
  dom_id: "#reference",
  spec: { ...spec, servers: [{ url: root }] },
  plugins: [() => ({ statePlugins: { spec: { wrapActions: { validateParams } } }, wrapComponents: { modelExample } })],
  deepLinking: true,
  defaultModelExpandDepth: 2,
  tryItOutEnabled: true,
  displayRequestDuration: true,
  // By default the document's address goes to a validator on the internet.
  validatorUrl: null,
  requestInterceptor(request) {
    request.url = encodedOnce(request.url);
    request.body = sentNow(request.body);
    request.userFetch = (url, options) => {
      const headers = Object.entries(options.headers).map(([name, value]) => [name, headerValue(value)]);
      return send(url, { ...options, headers });
    };
    return request;
  },
});
