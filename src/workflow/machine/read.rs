//! Reading a state machine in either form, noting each mistake and carrying on.

use std::time::Duration;

use serde_json::{Map, Value};

use super::actions::{LITERAL_CREDENTIAL, check_variable, child_name, read_op, template};
use super::actor_table::{ActorTable, LLM};
use super::pattern::{Pattern, refuse_jexl};
use super::table::{END, Transition, connect, report_unreachable};
use super::{Act, Drawing, Machine, Registered, Role, State, Step};
use crate::expr::{Expression, JsonTemplate, Template, as_text, refuse_secrets};
use crate::secret::spells_out_a_credential;
use crate::settings::Settings;
use crate::suggest::did_you_mean;
use crate::workflow::graph::id_candidates;
use crate::workflow::shape::{Fields, MACHINE_KEYS, Reader, UNSUPPORTED_KEYS, WORKFLOW_KEYS};
use crate::workflow::{Document, Fault, NodeShape, Place, WorkflowShape};

const DEFAULT_ITERATIONS: usize = 10_000;
const OWN_KEYS: &[&str] = &["nodes", "params", "output", "budget", "maxIterations"];
const STEP_KEYS: &[&str] =
    &["states", "actions", "when", "maxTimes", "delay", "label", "note", "breakpoint"];

/// The keys that one of the two file forms uses for the parts of an action.
struct ActionKeys {
    list: &'static str,
    method: &'static str,
    arguments: &'static str,
    default_actor: Option<&'static str>,
}

const IN_STATES: ActionKeys =
    ActionKeys { list: "code", method: "action", arguments: "args", default_actor: Some(LLM) };
const IN_STEPS: ActionKeys =
    ActionKeys { list: "actions", method: "method", arguments: "arguments", default_actor: None };

struct MachineReader<'a> {
    reader: Reader<'a>,
    actor_table: ActorTable<'a>,
    nodes: &'a [NodeShape],
}

/// The machine is fit to run only if this adds nothing to `faults`.
pub(crate) fn read_machine(
    document: &Document,
    shape: &WorkflowShape,
    registered: &Registered<'_>,
    settings: &Settings,
    faults: &mut Vec<Fault>,
) -> Option<Machine> {
    let mut reader = Reader { document, faults, max_nodes: settings.limits.nodes };
    let file = reader.map(document.at(&shape.place)?, shape.place.clone(), "a workflow")?;
    reader.check_keys(&file, &[WORKFLOW_KEYS, MACHINE_KEYS, OWN_KEYS, UNSUPPORTED_KEYS], "");
    let mut reading =
        MachineReader { reader, actor_table: ActorTable::new(registered), nodes: &shape.nodes };
    for node in &shape.nodes {
        let declared = reading.actor_table.declare(&node.id, Role::Node);
        reading.accept(&node.place.key("nodeId"), declared);
    }
    reading.machine(&file)
}

impl MachineReader<'_> {
    fn machine(mut self, file: &Fields<'_>) -> Option<Machine> {
        let this = self.actor_table.add_this();
        let params = self.params(file);
        let output =
            file.get("output").map(|it| refuse_secrets("output", it).and_then(|()| template(it)));
        let output = output.and_then(|output| self.accept(&file.place.key("output"), output));
        let templates = output.iter().flat_map(JsonTemplate::templates);
        self.check_reads(&file.place.key("output"), templates.flat_map(Template::node_ids));
        let max_iterations = self.count(file, "maxIterations");
        let form = self.form(file)?;
        let is_sequence = form == "states";
        let (states, steps, sources) =
            if is_sequence { self.sequence(file)? } else { self.table(file, form) };
        let actors = self.actor_table.actors;
        Some(Machine {
            drawing: Drawing::new(&states, &steps, &sources, &actors),
            budget: file.get("budget").cloned(),
            max_iterations: max_iterations.unwrap_or(DEFAULT_ITERATIONS),
            states,
            steps,
            actors,
            this,
            params,
            output,
            is_sequence,
        })
    }

    /// Which of `states`, `steps` and `transitions` the file has.
    fn form(&mut self, file: &Fields<'_>) -> Option<&'static str> {
        let mut forms = MACHINE_KEYS.iter().copied().filter(|key| file.map.contains_key(*key));
        let form = forms.next()?;
        let most = self.reader.max_nodes;
        for other in forms {
            self.reader.fault(&file.place.key(other), format!("use {form} or {other}, not both"));
        }
        let size = match (form, file.get(form)) {
            ("states", Some(Value::Object(states))) => Ok(states.len()),
            ("states", _) => Err("states must be a map of names to {code: [...]}".into()),
            (_, Some(Value::Array(steps))) => Ok(steps.len()),
            _ => Err(format!("{form} must be a list")),
        };
        let checked = size.and_then(|size| match size {
            0 => Err(format!("{form} must not be empty")),
            _ if size > most => {
                Err(format!("Workflow is too large: at most {most} {form} (limits.nodes)"))
            }
            _ => Ok(form),
        });
        self.accept(&file.place.key(form), checked)
    }

    fn params(&mut self, file: &Fields<'_>) -> Map<String, Value> {
        let place = file.place.key("params");
        let mut defaults = Map::new();
        let params = file.get("params").and_then(|p| self.reader.map(p, place.clone(), "params"));
        for (name, param) in params.into_iter().flat_map(|params| params.map) {
            name.split('.')
                .take(1)
                .for_each(|name| _ = self.accept(&place.key(name), check_variable(name)));
            if !param.is_null()
                && let Some(param) = self.reader.map(param, place.key(name), "a parameter")
            {
                self.reader.check_keys(&param, &[&["default", "description"]], "");
                let default = param.get("default").and_then(Value::as_str).unwrap_or_default();
                if default.starts_with("http") && spells_out_a_credential(default) {
                    self.reader.fault(&param.place.key("default"), LITERAL_CREDENTIAL);
                }
                let clean = param.get("default").map(|value| refuse_secrets("a parameter", value));
                self.accept(&param.place.key("default"), clean.transpose());
                defaults.extend(param.get("default").map(|value| (name.clone(), value.clone())));
            }
        }
        defaults
    }

    /// The `states` form: each state has one step, which leads to the next.
    fn sequence(&mut self, file: &Fields<'_>) -> Option<(Vec<State>, Vec<Step>, Vec<String>)> {
        let mut states = Vec::new();
        let mut steps = Vec::new();
        let mut sources = Vec::new();
        for (number, (name, state)) in file.get("states")?.as_object()?.iter().enumerate() {
            let mut step = Step { to: number + 1, ..Step::default() };
            let place = file.place.key("states").key(name);
            if let Some(state) = self.reader.map(state, place, "a state") {
                self.reader.check_keys(&state, &[&["code", "description"]], "");
                step.actions = self.actions(&state, &IN_STATES);
            }
            states.push(State { name: name.as_str().into(), exits: Some(vec![number]) });
            steps.push(step);
            sources.push(name.clone());
        }
        states.push(State { name: END.into(), exits: None });
        Some((states, steps, sources))
    }

    /// The `steps` form. Also gives each step's pattern as it was written.
    fn table(&mut self, file: &Fields<'_>, key: &str) -> (Vec<State>, Vec<Step>, Vec<String>) {
        let place = file.place.key(key);
        let items = self.reader.list(file, key);
        self.declare_children(items, &place);
        let mut routes = Vec::new();
        let mut steps = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let Some(fields) = self.reader.map(item, place.index(index), "a step") else {
                continue;
            };
            let step = self.step(&fields);
            let place = fields.place.key("states");
            if let Some(route) = self.accept(&place, read_route(fields.get("states"), &place)) {
                routes.push(route);
                steps.push(step);
            }
        }
        let states = connect(&routes, &mut steps);
        // Skip this if a step could not be read, since that step may be what leads to the others.
        if routes.len() == items.len() {
            report_unreachable(&mut self.reader, &routes, &states);
        }
        (states, steps, routes.into_iter().map(|route| route.written).collect())
    }

    /// Declares every child first, since a step may name one that a later step creates.
    fn declare_children(&mut self, steps: &[Value], place: &Place) {
        for (index, step) in steps.iter().enumerate() {
            for (number, action) in step["actions"].as_array().into_iter().flatten().enumerate() {
                if action["actor"] == "loader"
                    && action["method"] == "createChild"
                    && let Ok(name) = child_name(action.get("arguments"))
                {
                    let place = place.index(index).key("actions").index(number);
                    self.reader.check_id(name, &place, "a child's name");
                    let declared = self.actor_table.declare(name, Role::Llm);
                    self.accept(&place, declared);
                }
            }
        }
    }

    fn step(&mut self, fields: &Fields<'_>) -> Step {
        self.reader.check_keys(fields, &[STEP_KEYS], "");
        if fields.get("breakpoint").is_some_and(|breaks| *breaks != false) {
            self.reader.refuse(fields, &["breakpoint"]);
        }
        let label = self.reader.text(fields, "label");
        let condition = self.reader.text(fields, "when");
        let when = condition.as_deref().and_then(|text| {
            let parsed = Expression::parse_open(text).map_err(|error| format!("when: {error}"));
            self.accept(&fields.place.key("when"), parsed)
        });
        self.check_reads(&fields.place.key("when"), when.iter().flat_map(Expression::node_ids));
        let delay = fields.get("delay").and_then(|delay| {
            let millis = delay.as_u64().ok_or("delay must be a number of milliseconds".into());
            self.accept(&fields.place.key("delay"), millis)
        });
        let max_times = self.count(fields, "maxTimes");
        let caption = [
            label,
            condition.map(|text| format!("when {text}")),
            max_times.map(|times| format!("at most {times}x")),
        ];
        Step {
            to: 0,
            when,
            max_times,
            delay: Duration::from_millis(delay.unwrap_or(0)),
            actions: self.actions(fields, &IN_STEPS),
            caption: caption.into_iter().flatten().collect::<Vec<_>>().join(", "),
        }
    }

    fn actions(&mut self, owner: &Fields<'_>, keys_of_form: &ActionKeys) -> Vec<Act> {
        let place = owner.place.key(keys_of_form.list);
        let items = self.reader.list(owner, keys_of_form.list).iter().enumerate();
        items
            .filter_map(|(index, item)| self.action(item, place.index(index), keys_of_form))
            .collect()
    }

    fn action(&mut self, value: &Value, place: Place, keys_of_form: &ActionKeys) -> Option<Act> {
        let fields = self.reader.map(value, place, "an action")?;
        let keys = ["actor", keys_of_form.method, keys_of_form.arguments, "as", "execution"];
        self.reader.check_keys(&fields, &[&keys], "");
        let name = match keys_of_form.default_actor {
            Some(default) => self.reader.text(&fields, "actor").or(Some(default.into())),
            None => self.reader.required(&fields, "actor"),
        };
        let method = self.reader.required(&fields, keys_of_form.method);
        let keep_as = self.reader.text(&fields, "as");
        self.accept(&fields.place.key("as"), keep_as.as_deref().map(check_variable).transpose());

        let name = name?;
        let found = self.actor_table.find(&name);
        let (actor, role) = self.accept(&fields.place.key("actor"), found)?;
        let method = method?;
        self.accept(
            &fields.place.key(keys_of_form.method),
            self.actor_table.check_method(&name, role, &method),
        )?;
        let op = read_op(role, &method, fields.get(keys_of_form.arguments));
        let op = op.map_err(|mistake| format!("{name}.{method}: {mistake}"));
        let op = self.accept(&fields.place.key(keys_of_form.arguments), op)?;
        let reads = op.templates().into_iter().flat_map(Template::node_ids);
        self.check_reads(&fields.place.key(keys_of_form.arguments), reads);
        Some(Act { actor, method, op, keep_as })
    }

    fn check_reads<'p>(&mut self, place: &Place, paths: impl Iterator<Item = &'p str>) {
        for mistake in paths.filter_map(|path| stray_read(path, self.nodes)) {
            self.reader.fault(place, mistake);
        }
    }

    fn count(&mut self, fields: &Fields<'_>, key: &str) -> Option<usize> {
        let count = fields.get(key)?.as_u64().and_then(|count| count.try_into().ok());
        let count = count.filter(|&count| count > 0);
        self.accept(&fields.place.key(key), count.ok_or(format!("{key} must be 1 or more")))
    }

    fn accept<T>(&mut self, place: &Place, read: Result<T, String>) -> Option<T> {
        read.map_err(|mistake| self.reader.fault(place, mistake)).ok()
    }
}

/// The mistake in `nodes.<path>`, if it names none of `nodes`.
pub(crate) fn stray_read(path: &str, nodes: &[NodeShape]) -> Option<String> {
    let ids = || nodes.iter().map(|node| node.id.as_str());
    let is_known = id_candidates(path).any(|named| ids().any(|id| id == named));
    let id = id_candidates(path).last().filter(|_| !is_known)?;
    Some(format!("nodes.{id} is not a node{}", did_you_mean(id, ids())))
}

fn read_route(states: Option<&Value>, place: &Place) -> Result<Transition, String> {
    let is_name = |name: &Value| name.is_number() || name.as_str().is_some_and(|s| !s.is_empty());
    let pair = states.and_then(Value::as_array).filter(|pair| pair.iter().all(is_name));
    let Some([from, to]) = pair.map(Vec::as_slice) else {
        return Err("states must be [from, to]".into());
    };
    let written = as_text(from).into_owned();
    let to = as_text(to).into_owned();
    refuse_jexl(&to)?;
    Ok(Transition { from: Pattern::parse(&written)?, written, to, place: place.clone() })
}
