//! Classes with settings of their own: what they send, and what they can't be combined with.

use anyhow::Result;
use tokenswarm_common::mix::{Class, Mix};
use tokenswarm_common::protocol::{Header, Secret, Target, Tenant};
use tokenswarm_common::redact;
use tokenswarm_common::tenant::Additions;

use super::kind::Kind;
use super::target::{api_key, extra_body, header};
use crate::args::Run;
use crate::exit::wrong;

/// Any of these takes the place of a key.
const KEY_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];

fn classes(run: &Run) -> &[Class] {
    run.traffic
        .workload
        .as_ref()
        .map_or(&[], |mix| &mix.classes)
}

/// The class that `--class` names.
pub(super) fn searched(run: &Run) -> Option<&Class> {
    classes(run)
        .iter()
        .find(|class| Some(&class.name) == run.traffic.class.as_ref())
}

/// As it is sent. The searched class has no rate of its own.
pub(super) fn as_sent(run: &Run, mut mix: Mix) -> Mix {
    for class in mix
        .classes
        .iter_mut()
        .filter(|class| Some(&class.name) == run.traffic.class.as_ref())
    {
        class.rate = None;
    }
    mix
}

pub(super) fn check(run: &Run, kind: Kind) -> Result<()> {
    let classes = classes(run);
    let is_search = matches!(kind, Kind::Search(_));
    if let Some(name) = &run.traffic.class {
        let names = Vec::from_iter(classes.iter().map(|class| class.name.as_str()));
        if !is_search {
            return Err(wrong("--class is for `tokenswarm search`."));
        } else if classes.len() < 2 {
            return Err(wrong("--class needs a --workload with several classes."));
        } else if searched(run).is_none() {
            return Err(wrong(format!(
                "--class names no class of the mix. It has {}.",
                names.join(", ")
            )));
        } else if let Some(other) = classes
            .iter()
            .find(|class| class.rate.is_none() && class.name != *name)
        {
            return Err(wrong(format!(
                "--class varies only {name}, so give {} a rate of its own.",
                other.name
            )));
        }
    }
    let Some(paced) = classes.iter().find(|class| class.rate.is_some()) else {
        return Ok(());
    };
    if !run.cells.concurrency.is_empty() || kind == Kind::Stages {
        let flag = if kind == Kind::Stages {
            "--stages"
        } else {
            "--concurrency"
        };
        return Err(wrong(format!(
            "class {} has a rate of its own, which {flag} contradicts. Leave one out.",
            paced.name
        )));
    }
    match classes.iter().find(|class| class.rate.is_none()) {
        None if is_search && run.traffic.class.is_none() => Err(wrong(
            "every class has a rate of its own. Say with --class which one to vary.",
        )),
        None if !is_search && !run.traffic.rate.is_empty() => Err(wrong(
            "every class has a rate of its own, so none would take --rate. Leave it out.",
        )),
        Some(other) if !is_search && run.traffic.rate.is_empty() => Err(wrong(format!(
            "class {} has no rate. Give it one, or give a --rate for such classes to share.",
            other.name
        ))),
        _ => Ok(()),
    }
}

/// Gives the target what each class sends.
pub(super) fn add(run: &Run, target: &mut Target) -> Result<()> {
    let Some(mix) = run
        .traffic
        .workload
        .as_ref()
        .filter(|mix| mix.has_tenants())
    else {
        return Ok(());
    };
    for (class, additions) in mix.classes.iter().zip(&mix.additions) {
        let tenant = tenant(run, target, additions)
            .map_err(|error| wrong(format!("class {}: {error}", class.name)))?;
        target.tenants.push(tenant);
    }
    // Discovery and the reference load are no class's. They borrow only what every class has its own of.
    let first = target.tenants[0].clone();
    if target.tenants.iter().all(|tenant| tenant.api_key.is_some()) {
        target.api_key = target.api_key.take().or(first.api_key);
    }
    for header in first.headers {
        if !has(&target.headers, &header.name)
            && target
                .tenants
                .iter()
                .all(|tenant| has(&tenant.headers, &header.name))
        {
            target.headers.push(header);
        }
    }
    Ok(())
}

fn has(headers: &[Header], name: &str) -> bool {
    headers
        .iter()
        .any(|header| header.name.eq_ignore_ascii_case(name))
}

fn tenant(run: &Run, target: &Target, additions: &Additions) -> Result<Tenant> {
    let mut texts = additions.headers.iter().chain(&additions.extra_body);
    if texts.any(|text| text.expose().contains(redact::MARK)) {
        return Err(wrong(
            "its headers and secrets are never saved. Pass --config or --workload again.",
        ));
    }
    let tenant = Tenant {
        api_key: api_key(None, additions.key_file.as_deref())?,
        headers: additions
            .headers
            .iter()
            .map(|line| header(line.expose()))
            .collect::<Result<_>>()?,
        extra_body: extra_body(
            additions.extra_body.as_ref().map(Secret::expose),
            run.server.endpoint,
        )?,
    };
    let is_sent = |name: &&str| has(&target.headers, name) || has(&tenant.headers, name);
    if let Some(name) = KEY_HEADERS
        .into_iter()
        .find(is_sent)
        .filter(|_| tenant.api_key.is_some())
    {
        return Err(wrong(format!(
            "the header {name} contradicts its api-key-file. Leave one out."
        )));
    }
    if let Some(name) = target
        .session_header
        .as_ref()
        .filter(|name| has(&tenant.headers, name))
    {
        return Err(wrong(format!(
            "its header {name} contradicts --session-header. Leave one out."
        )));
    }
    Ok(tenant)
}
