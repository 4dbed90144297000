//! Runs the script in a Lua interpreter, within limits on CPU time and memory.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use mlua::{Function, HookTriggers, Lua, LuaSerdeExt, MultiValue, Table, Value, VmState};
use nix::time::ClockId;
use onequeue_model::Problem;

use crate::codes::{CONSTANTS, ERRORS, MEM_PER_CPU, NO_VAL64};
use crate::{
    CPU_LIMIT, FILE, Fields, MEMORY_LIMIT, ScriptInput, ScriptOutput, cpu_limit_message,
    script_error,
};

const ENTRY: &str = "slurm_job_submit";
const LOG_LEVELS: [&str; 7] = ["error", "info", "verbose", "debug", "debug2", "debug3", "debug4"];
const MAX_MESSAGES: usize = 100;

/// What the callbacks record while the script runs.
#[derive(Default)]
struct RunState {
    output: ScriptOutput,
    /// The line of the script that ran last.
    line: Option<usize>,
}

pub(crate) fn run(input: &ScriptInput) -> ScriptOutput {
    let lua = Lua::new();
    let state = Rc::<RefCell<RunState>>::default();
    let result = call(&lua, input, &state);
    // Flush what the script has printed, so that our result is the last line of stdout.
    let _ = lua.load("io.stdout:flush()").exec();
    let RunState { mut output, line } = state.take();
    let place = line.map_or(FILE.to_owned(), |line| format!("{FILE}:{line}"));
    match result {
        Ok((Value::Integer(0) | Value::Number(0.0), job_desc)) => output.job_desc = job_desc,
        Ok((code, _)) => output.refusal = Some(refusal(&code, &mut output.for_user).at(place)),
        Err(error) => output.refusal = Some(failure(&error, place)),
    }
    output
}

fn refusal(code: &Value, messages: &mut Vec<String>) -> Problem {
    let name = ERRORS.iter().find(|(_, number)| code.as_integer() == Some(*number));
    let name = name.map(|(name, _)| format!(" ({})", name.replace('_', " ").to_lowercase()));
    if !code.is_integer() && !code.is_number() {
        let problem =
            script_error(format_args!("{ENTRY} returned {}, not a code", code.type_name()));
        return Problem { details: std::mem::take(messages), ..problem };
    }
    let message = format!("the submit policy refused the job{}", name.unwrap_or_default());
    let hint = "change the job as the policy asks, or ask its maintainer";
    Problem { details: std::mem::take(messages), ..Problem::new(message, hint) }
}

fn failure(error: &mlua::Error, place: String) -> Problem {
    let message = match error {
        mlua::Error::CallbackError { cause, .. } => return failure(cause, place),
        mlua::Error::MemoryError(_) => format!("it used more than {} MiB", MEMORY_LIMIT >> 20),
        mlua::Error::SyntaxError { message, .. } | mlua::Error::RuntimeError(message) => {
            message.clone()
        }
        other => other.to_string(),
    };
    let message = message.split("\nstack traceback").next().unwrap_or_default();
    match message.split_once(": ").filter(|(named, _)| named.starts_with(&format!("{FILE}:"))) {
        Some((named, cause)) => script_error(cause).at(named),
        None => script_error(message).at(place),
    }
}

fn cpu_time() -> mlua::Result<Duration> {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).map_err(mlua::Error::external)
}

fn set_limits(lua: &Lua, state: &Rc<RefCell<RunState>>) -> mlua::Result<()> {
    let began = Instant::now();
    let cpu_deadline = cpu_time()? + CPU_LIMIT;
    let state = Rc::clone(state);
    lua.set_memory_limit(lua.used_memory() + MEMORY_LIMIT)?;
    lua.set_global_hook(HookTriggers::EVERY_LINE, move |_, debug| {
        if debug.source().short_src.as_deref() == Some(FILE) {
            state.borrow_mut().line = debug.current_line();
        }
        // Wall time is checked first, because it is far cheaper to read than CPU time.
        match began.elapsed() < CPU_LIMIT || cpu_time()? < cpu_deadline {
            true => Ok(VmState::Continue),
            false => Err(mlua::Error::runtime(cpu_limit_message())),
        }
    })
}

fn slurm_table(
    lua: &Lua,
    input: &ScriptInput,
    state: &Rc<RefCell<RunState>>,
) -> mlua::Result<Table> {
    let slurm = lua.create_table_from(CONSTANTS)?;
    for (name, number) in ERRORS {
        slurm.set(format!("ESLURM_{name}"), number)?;
    }
    for (name, number) in
        [("NO_VAL64", NO_VAL64), ("INFINITE64", NO_VAL64), ("MEM_PER_CPU", MEM_PER_CPU)]
    {
        slurm.set(name, number)?;
    }
    for name in ["jobs", "reservations"] {
        slurm.set(name, lua.create_table()?)?;
    }
    slurm.set("CLUSTER_NAME", input.home.as_deref())?;
    slurm.set("clusters", to_lua(lua, &input.clusters)?)?;

    let format: Function = lua.globals().get::<Table>("string")?.get("format")?;
    let logger = |for_user: bool, formats: bool| {
        let format = format.clone();
        let state = Rc::clone(state);
        lua.create_function(move |lua, words: MultiValue| {
            let text: mlua::LuaString = match formats {
                true => format.call(words)?,
                false => lua.unpack(words.into_iter().next_back().unwrap_or_default())?,
            };
            let output = &mut state.borrow_mut().output;
            let messages = if for_user { &mut output.for_user } else { &mut output.for_log };
            messages.extend(text.to_string_lossy().lines().map(|line| format!("{line:.2000}")));
            messages.truncate(MAX_MESSAGES);
            Ok(())
        })
    };
    for level in LOG_LEVELS {
        let ignore = || lua.create_function(|_, _: MultiValue| Ok(()));
        slurm.set(
            format!("log_{level}"),
            if level.starts_with("debug") { ignore()? } else { logger(false, true)? },
        )?;
    }
    slurm.set("log", logger(false, false)?)?;
    slurm.set("log_user", logger(true, true)?)?;
    slurm.set("user_msg", logger(true, false)?)?;
    Ok(slurm)
}

/// Adds what scripts written for Lua 5.1 rely on, since many builds of Slurm use that version.
fn add_lua51_compatibility(lua: &Lua) -> mlua::Result<()> {
    let names = "unpack, loadstring, table.getn, string.gfind, math.mod, math.pow =
        table.unpack, load, rawlen, string.gmatch, math.fmod, function(a, b) return a ^ b end";
    lua.load(names).exec()?;
    // In Lua 5.1, `%d` truncates a fraction. In Lua 5.4 it is an error.
    let string: Table = lua.globals().get("string")?;
    let strict: Function = string.get("format")?;
    let format =
        lua.create_function(move |_, (pattern, mut values): (mlua::LuaString, MultiValue)| {
            let text = pattern.to_string_lossy().replace("%%", "");
            let kinds =
                text.split('%').skip(1).map(|rest| rest.chars().find(char::is_ascii_alphabetic));
            for (kind, value) in kinds.zip(values.iter_mut()) {
                if let (Some('d' | 'i' | 'u' | 'x' | 'X' | 'o' | 'c'), Value::Number(number)) =
                    (kind, value)
                {
                    *number = number.trunc();
                }
            }
            strict.call::<Value>((pattern, values))
        })?;
    string.set("format", format)
}

fn to_lua(lua: &Lua, value: &impl serde::Serialize) -> mlua::Result<Value> {
    let nil_for_null = mlua::serde::SerializeOptions::new().serialize_unit_to_null(false);
    lua.to_value_with(value, nil_for_null.serialize_none_to_null(false))
}

/// Returns the script's return value, and `job_desc` as the script left it.
fn call(
    lua: &Lua,
    input: &ScriptInput,
    state: &Rc<RefCell<RunState>>,
) -> mlua::Result<(Value, Fields)> {
    add_lua51_compatibility(lua)?;
    lua.globals().set("slurm", slurm_table(lua, input, state)?)?;
    let job_desc: Table = lua.unpack(to_lua(lua, &input.job_desc)?)?;
    job_desc.set("argc", input.argv.len())?;
    job_desc
        .set("argv", lua.create_table_from(input.argv.iter().map(String::as_str).enumerate())?)?;
    let part_list = to_lua(lua, &input.part_list)?;

    set_limits(lua, state)?;
    let source = input.source.trim_start_matches('\u{feff}');
    // Lua skips a first line that begins with '#' only in a file.
    let source = if source.starts_with('#') { format!("--{source}") } else { source.to_owned() };
    lua.load(source).set_name(format!("@{FILE}")).exec()?;
    let entry: Option<Function> = lua.globals().get(ENTRY)?;
    let entry = entry.ok_or_else(|| mlua::Error::runtime(format!("it has no function {ENTRY}")))?;
    if input.load_only {
        return Ok((Value::Integer(0), Fields::new()));
    }
    let code = entry.call((&job_desc, part_list, input.submit_uid))?;
    ["argc", "argv"].into_iter().try_for_each(|name| job_desc.raw_remove(name))?;
    Ok((code, lua.from_value(Value::Table(job_desc))?))
}
