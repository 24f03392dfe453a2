//! Line charts as SVG. A browser shows the title of the point that is under the pointer.

use super::escape::escape;
use plotters::prelude::*;
use tokenswarm_common::units::{self, figure};

use crate::document::picture::{Chart, Point, Scale};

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

const SIZE: (u32, u32) = (500, 280);
/// A line with more points has no dots.
const MOST_DOTS: usize = 26;
/// In a chart with more points, only the first line's show their loads.
const MOST_LABELS: usize = 16;
/// So many points of a line tell their values.
const MOST_TITLES: usize = 30;
/// The style sheet knows a limit by this colour.
const LIMIT: RGBColor = RGBColor(0xcc, 0x22, 0x22);
/// A linear axis reaches this many times its highest value, and has about this many marks.
const HEADROOM: f64 = 1.08;
const LINEAR_MARKS: usize = 6;

impl Scale {
    fn place(self, value: f64) -> f64 {
        match self {
            Self::Linear | Self::Statistics(_) => value,
            Self::Decades => value.max(0.01).log10(),
            Self::Tokens => value.max(1.0).log2(),
        }
    }

    /// The range that holds these places, and about how many marks it gets.
    fn span(self, places: impl Iterator<Item = f64> + Clone) -> (std::ops::Range<f64>, usize) {
        let low = places.clone().fold(f64::MAX, f64::min);
        let high = places.fold(0.0, f64::max);
        match self {
            Self::Linear => (
                0.0..if high > 0.0 { high * HEADROOM } else { 1.0 },
                LINEAR_MARKS,
            ),
            Self::Decades | Self::Tokens | Self::Statistics(_) => (
                low.floor() - 0.1..high.ceil() + 0.1,
                (high.ceil() - low.floor()) as usize + 2,
            ),
        }
    }

    fn label(self, place: f64) -> String {
        match self {
            Self::Linear => plain(place),
            _ if (place - place.round()).abs() > 0.01 => String::new(),
            Self::Decades => plain(10f64.powf(place.round())),
            Self::Tokens => units::tokens(place.round().exp2() as u32),
            Self::Statistics(statistics) => statistics
                .get(place.round() as usize)
                .map_or("", |statistic| statistic.name())
                .into(),
        }
    }
}

fn plain(value: f64) -> String {
    if value >= 1000.0 {
        figure(value)
    } else {
        units::rate(value)
    }
}

pub(super) fn colour_name(place: usize) -> String {
    let RGBColor(red, green, blue) = COLOURS[place % COLOURS.len()];
    format!("#{red:02x}{green:02x}{blue:02x}")
}

impl Chart {
    pub(super) fn svg(&self) -> Option<String> {
        let mut svg = String::new();
        let titles = self.draw(&SVGBackend::with_string(&mut svg, SIZE).into_drawing_area())?;
        Some(svg.replace("</svg>", &format!("{titles}</svg>")))
    }

    /// A point's values in words.
    fn title_of(&self, line: &str, point: &Point) -> String {
        let across = match self.x.scale {
            Scale::Statistics(_) => self.x.scale.label(point.x),
            Scale::Linear | Scale::Decades | Scale::Tokens => {
                format!("{} {}", plain(point.x), self.x.name)
            }
        };
        let name = if line.is_empty() {
            String::new()
        } else {
            format!("{line}: ")
        };
        let interval = point
            .interval
            .map(|range| format!(" ({} to {})", figure(range.low), figure(range.high)))
            .unwrap_or_default();
        let load = point
            .load
            .map(|load| format!(", under a load of {}", plain(load)))
            .unwrap_or_default();
        format!(
            "{name}{} {}{interval} at {across}{load}",
            figure(point.y),
            self.y.name
        )
    }

    /// Gives the markup of the points' titles, which the drawing library can't write.
    fn draw(&self, area: &DrawingArea<SVGBackend, plotters::coord::Shift>) -> Option<String> {
        let x = self.x.scale;
        let y = self.y.scale;
        let place = |point: &Point| (x.place(point.x), y.place(point.y));
        let all = self.lines.iter().flat_map(|line| &line.points).map(place);
        let (across, x_marks) = x.span(all.clone().map(|(x, _)| x));
        let tops = self
            .lines
            .iter()
            .flat_map(|line| &line.points)
            .filter_map(|point| Some(y.place(point.interval?.high)));
        let limits = self.limits.iter().map(|limit| y.place(limit.y));
        let (up, y_marks) = y.span(all.map(|(_, y)| y).chain(tops).chain(limits.clone()));
        let mut chart = ChartBuilder::on(area)
            .margin(10)
            .margin_right(20)
            .x_label_area_size(42)
            .y_label_area_size(70)
            .build_cartesian_2d(across.clone(), up)
            .ok()?;
        let x_label = |place: &f64| x.label(*place);
        let y_label = |place: &f64| y.label(*place);
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(x_marks)
            .y_labels(y_marks)
            .x_label_formatter(&x_label)
            .y_label_formatter(&y_label)
            .x_desc(self.x.name)
            .y_desc(self.y.name);
        mesh.max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(GRID)
            .label_style(("sans-serif", 16))
            .draw()
            .ok()?;
        for level in limits {
            chart
                .draw_series(LineSeries::new(
                    [(across.start, level), (across.end, level)],
                    LIMIT.stroke_width(2),
                ))
                .ok()?;
        }
        let mut titles = String::new();
        let points: usize = self.lines.iter().map(|line| line.points.len()).sum();
        for point in self
            .lines
            .iter()
            .take(if points <= MOST_LABELS { points } else { 1 })
            .flat_map(|line| &line.points)
        {
            let (left, top) = chart.backend_coord(&place(point));
            titles.extend(point.load.map(|load| {
                format!(
                    r#"<text x="{}" y="{}" font-size="11">{}</text>"#,
                    left + 5,
                    top - 5,
                    plain(load)
                )
            }));
        }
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
            if line.points.len() <= MOST_DOTS {
                chart.draw_series(line.points.iter().map(dot)).ok()?;
            }
            let whisker = |point: &Point| {
                let range = point.interval?;
                let ends = [range.low, range.high].map(|end| place(&Point { y: end, ..*point }));
                Some(PathElement::new(ends, colour.stroke_width(2)))
            };
            chart
                .draw_series(line.points.iter().filter_map(whisker))
                .ok()?;
            for point in line
                .points
                .iter()
                .step_by(line.points.len().div_ceil(MOST_TITLES))
            {
                let (left, top) = chart.backend_coord(&place(point));
                let title = escape(&self.title_of(&line.name, point));
                titles += &format!(
                    r#"<circle class="spot" cx="{left}" cy="{top}" r="9"><title>{title}</title></circle>"#
                );
            }
        }
        area.present().ok()?;
        Some(titles)
    }
}
