// Starts Swagger UI on the service's OpenAPI document.
import { headerValue, send } from "./http.js";

const spec = await (await send("openapi.json")).json();

// Swagger UI would leave the last answer on show when it refuses to send a request.
const validateParams =
  (original, { specActions }) =>
  (pathAndMethod, ...rest) => {
    specActions.clearResponse(...pathAndMethod);
    specActions.clearRequest(...pathAndMethod);
    return original(pathAndMethod, ...rest);
  };

SwaggerUIBundle({
  dom_id: "#reference",
  // A proxy may serve the service under a path of its own.
  spec: { ...spec, servers: [{ url: new URL(".", location).href.replace(/\/$/, "") }] },
  plugins: [() => ({ statePlugins: { spec: { wrapActions: { validateParams } } } })],
  deepLinking: true,
  defaultModelExpandDepth: 2,
  tryItOutEnabled: true,
  displayRequestDuration: true,
  // By default the document's address goes to a validator on the internet.
  validatorUrl: null,
  requestInterceptor(request) {
    request.userFetch = (url, options) => {
      const headers = Object.entries(options.headers).map(([name, value]) => [name, headerValue(value)]);
      return send(url, { ...options, headers });
    };
    return request;
  },
});
