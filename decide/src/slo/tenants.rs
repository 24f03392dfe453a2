//! A cell with tenants meets its SLO if every class does.

use tokenswarm_common::result::{Cell, Objective, Topic};

const TOPICS: [Topic; 2] = [Topic::UndecidedSlo, Topic::SloInDoubt];

/// Gives a cell the objectives of its classes, which have been judged. A class without an SLO counts in nothing.
pub fn conclude_tenants(cell: &mut Cell) {
    cell.slo.clear();
    for topic in TOPICS {
        cell.notes.remove(topic);
    }
    let judged = Vec::from_iter(cell.classes.iter().filter(|class| !class.slo.is_empty()));
    if judged.is_empty() {
        return;
    }
    for class in &judged {
        let named = |objective: &Objective| Objective {
            class: class.name.clone(),
            ..objective.clone()
        };
        cell.slo.extend(class.slo.iter().map(named));
        for (topic, note) in class
            .notes
            .iter()
            .filter(|(topic, _)| TOPICS.contains(topic))
        {
            cell.notes.add(
                topic,
                format!("For {}, {note}", class.name.as_deref().unwrap_or_default()),
            );
        }
    }
    let sum = |of: fn(&Cell) -> Option<f64>| judged.iter().copied().map(of).sum::<Option<f64>>();
    let requests = sum(|class| Some(class.judged_requests()? as f64));
    let met = sum(|class| Some(class.slo_attainment? * class.judged_requests()? as f64));
    cell.slo_requests = requests.map(|count| count as u64);
    cell.slo_attainment = met.zip(requests).map(|(met, all)| met / all);
    cell.goodput_requests_per_s = sum(|class| class.goodput_requests_per_s);
    cell.goodput_tokens_per_s = sum(|class| class.goodput_tokens_per_s);
    cell.conclude_slo();
}
