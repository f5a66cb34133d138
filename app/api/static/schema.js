// Shows a JSON Schema of the OpenAPI document as a tree.

import { h } from "./dom.js";

export function resolved(spec, value) {
  if (!value?.$ref) return value ?? {};
  const { $ref, ...own } = value;
  return {
    ...$ref
      .split("/")
      .slice(1)
      .reduce((node, key) => node[key], spec),
    ...own,
  };
}

export function schemaTree(spec, root) {
  const typeText = (schema) => [...new Set(types(schema, ""))].join(" or ");

  /** Each alternative, followed by the `sizes` of the lists that it lies in. */
  function types(given, sizes) {
    const schema = resolved(spec, given);
    if ("const" in schema || schema.enum) {
      return (schema.enum ?? [schema.const]).map((each) => JSON.stringify(each) + sizes);
    }
    if (schema.anyOf) return schema.anyOf.flatMap((each) => types(each, sizes));
    if (schema.type !== "array") return [(schema.type ?? "any") + sizes];
    if (schema.prefixItems) return [`[${schema.prefixItems.map(typeText).join(", ")}]${sizes}`];
    return types(schema.items, `${sizes}[${schema.maxItems ?? ""}]`);
  }

  /** What lies inside: an object's members, or alternatives that have some. */
  function inside(given) {
    const schema = resolved(spec, given);
    if (schema.type === "array") return inside(schema.items);
    if (schema.anyOf) {
      const branches = schema.anyOf
        .map((each) => [resolved(spec, each), inside(each)])
        .filter(([, tree]) => tree);
      if (branches.length < 2) return branches[0]?.[1];
      return h(
        "ul.schema",
        branches.map(([each, tree]) =>
          h("li", h("span.chip", each.title ?? "or"), description(each), tree),
        ),
      );
    }
    const members = Object.entries(schema.properties ?? {});
    return (
      members.length &&
      h(
        "ul.schema",
        members.map(([name, each]) => member(name, each, schema.required?.includes(name))),
      )
    );
  }

  function member(name, schema, isRequired) {
    const line = [
      h("code", name),
      " ",
      h("span.spec", typeText(schema)),
      isRequired && h("span.required", " required"),
    ];
    return h("li", line, description(resolved(spec, schema)), inside(schema));
  }

  return [description(resolved(spec, root)), inside(root) || h("span.spec", typeText(root))];
}

/** The document's prose marks code with backticks. */
export function description({ description: text }) {
  return (
    text &&
    h(
      "p.muted",
      text.split("`").map((piece, place) => (place % 2 ? h("code", piece) : piece)),
    )
  );
}
