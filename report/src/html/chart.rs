//! Line charts as SVG. Only our own words go into it: users' text is in the caption and the legend around it.

use plotters::prelude::*;
use tokenswarm_common::units::{self, figure};

use crate::picture::{Axis, Chart, Point};

/// Each is legible on a light and on a dark page.
const COLOURS: [RGBColor; 8] = [
    RGBColor(43, 127, 232),
    RGBColor(232, 122, 28),
    RGBColor(24, 164, 110),
    RGBColor(200, 80, 170),
    RGBColor(134, 104, 230),
    RGBColor(190, 156, 20),
    RGBColor(30, 170, 196),
    RGBColor(226, 82, 82),
];
/// The style sheet knows the grid by this colour.
const GRID: RGBColor = RGBColor(0xdd, 0xdd, 0xdd);

impl Axis {
    fn place(self, value: f64) -> f64 {
        match self {
            Self::Linear | Self::Named(_) => value,
            Self::Decades => value.max(0.01).log10(),
            Self::Tokens => value.max(1.0).log2(),
        }
    }

    /// The range that holds these places, and about how many marks it gets.
    fn span(self, places: impl Iterator<Item = f64> + Clone) -> (std::ops::Range<f64>, usize) {
        let (low, high) = (
            places.clone().fold(f64::MAX, f64::min),
            places.fold(0.0, f64::max),
        );
        match self {
            Self::Linear => (0.0..if high > 0.0 { high * 1.08 } else { 1.0 }, 6),
            _ => (
                low.floor() - 0.1..high.ceil() + 0.1,
                (high.ceil() - low.floor()) as usize + 2,
            ),
        }
    }

    fn label(self, place: f64) -> String {
        let plain = |value: f64| {
            if value >= 1000.0 {
                figure(value)
            } else {
                units::rate(value)
            }
        };
        match self {
            Self::Linear => plain(place),
            _ if (place - place.round()).abs() > 0.01 => String::new(),
            Self::Decades => plain(10f64.powf(place.round())),
            Self::Tokens => units::tokens(place.round().exp2() as u32),
            Self::Named(names) => names
                .get(place.round() as usize)
                .copied()
                .unwrap_or_default()
                .into(),
        }
    }
}

pub(super) fn colour_name(place: usize) -> String {
    let RGBColor(red, green, blue) = COLOURS[place % COLOURS.len()];
    format!("#{red:02x}{green:02x}{blue:02x}")
}

impl Chart {
    pub(super) fn svg(&self) -> Option<String> {
        let mut svg = String::new();
        self.draw(&SVGBackend::with_string(&mut svg, (500, 280)).into_drawing_area())?;
        Some(svg)
    }

    fn draw(&self, area: &DrawingArea<SVGBackend, plotters::coord::Shift>) -> Option<()> {
        let ((x, x_name), (y, y_name)) = (self.x, self.y);
        let place = |point: &Point| (x.place(point.x), y.place(point.y));
        let all = self.lines.iter().flat_map(|line| &line.points).map(place);
        let ((across, x_marks), (up, y_marks)) = (
            x.span(all.clone().map(|place| place.0)),
            y.span(all.map(|place| place.1)),
        );
        let mut chart = ChartBuilder::on(area)
            .margin(10)
            .margin_right(20)
            .x_label_area_size(42)
            .y_label_area_size(70)
            .build_cartesian_2d(across, up)
            .ok()?;
        let (x_label, y_label) = (|place: &f64| x.label(*place), |place: &f64| y.label(*place));
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(x_marks)
            .y_labels(y_marks)
            .x_label_formatter(&x_label)
            .y_label_formatter(&y_label)
            .x_desc(x_name)
            .y_desc(y_name);
        mesh.max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(GRID)
            .label_style(("sans-serif", 16))
            .draw()
            .ok()?;
        for (line, colour) in self.lines.iter().zip(COLOURS.iter().cycle()) {
            chart
                .draw_series(LineSeries::new(
                    line.points.iter().map(place),
                    colour.stroke_width(2),
                ))
                .ok()?;
            let dot = |point: &Point| {
                if point.is_hollow {
                    Circle::new(place(point), 5, colour.stroke_width(2))
                } else {
                    Circle::new(place(point), 3, colour.filled())
                }
            };
            chart
                .draw_series(
                    line.points
                        .iter()
                        .filter(|_| line.points.len() <= 26)
                        .map(dot),
                )
                .ok()?;
        }
        area.present().ok()
    }
}
