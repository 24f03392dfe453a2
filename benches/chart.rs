//! The race's error against its streams.

use plotters::prelude::*;

use crate::clients::Client;
use crate::entry::Entry;

/// Returns the file's path.
pub(crate) fn draw(entries: &[Entry]) -> &'static str {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/race.svg");
    let area = SVGBackend::new(path, (760, 420)).into_drawing_area();
    area.fill(&WHITE).unwrap();
    let axes = (
        (24.0f64..2800.0).log_scale().base(2.0),
        (0.005f64..20_000.0).log_scale(),
    );
    let mut chart = ChartBuilder::on(&area)
        .margin(14)
        .margin_right(170)
        .x_label_area_size(44)
        .y_label_area_size(72)
        .build_cartesian_2d(axes.0, axes.1)
        .unwrap();
    let plain = |value: &f64| tokenswarm_common::units::rate(*value);
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0)
        .x_label_formatter(&plain)
        .y_label_formatter(&plain)
        .label_style(("sans-serif", 16));
    mesh.x_desc("streams of 50 tok/s on one core")
        .y_desc("error of the p99 TTFT, ms")
        .draw()
        .unwrap();
    let clients = [
        (Client::AiPerf, RGBColor(24, 164, 110)),
        (Client::GuideLlm, RGBColor(200, 80, 170)),
        (Client::Vllm, RGBColor(232, 122, 28)),
        (Client::Tokenswarm, RGBColor(43, 127, 232)),
        (Client::Bare, RGBColor(130, 130, 130)),
    ];
    for (row, (client, colour)) in (0..).zip(clients) {
        // The histograms resolve no less.
        let points = entries
            .iter()
            .filter(|entry| entry.client == client)
            .map(|entry| (f64::from(entry.streams), entry.errors[1].max(0.01)));
        chart
            .draw_series(LineSeries::new(points, colour.filled().stroke_width(2)).point_size(4))
            .unwrap();
        area.draw(&Text::new(
            client.name(),
            (604, 30 + row * 26),
            ("sans-serif", 17).into_font().color(&colour),
        ))
        .unwrap();
    }
    area.present().unwrap();
    path
}
