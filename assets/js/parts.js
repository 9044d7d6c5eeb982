// Puts the HTML that the server renders into Gradio's components. Either may be there first.

const components = {};
const values = {};

export function register(name, props) {
  components[name] = props;
  if (name in values) props.value = values[name];
}

export function setPart(name, html) {
  values[name] = html;
  if (components[name]) components[name].value = html;
}
