//! A line chart as SVG.

use anyhow::Result;
use plotters::prelude::*;

const SIZE: (u32, u32) = (640, 360);
const FONT: &str = "sans-serif";
/// Okabe and Ito's, which people with any colour vision can tell apart.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
];

pub type Point = (f64, f64);

pub struct Chart {
    title: String,
    x: (&'static str, fn(&f64) -> String),
    y: &'static str,
    lines: Vec<(String, Vec<Point>)>,
    notes: Vec<(String, Point)>,
}

impl Chart {
    pub fn new(title: impl Into<String>, x: &'static str, y: &'static str) -> Self {
        Self { title: title.into(), x: (x, plain), y, lines: Vec::new(), notes: Vec::new() }
    }

    pub fn x_ticks(mut self, format: fn(&f64) -> String) -> Self {
        self.x.1 = format;
        self
    }

    /// A line that is zero throughout is left out.
    pub fn line(mut self, name: &str, points: impl Iterator<Item = Point>) -> Self {
        let points: Vec<_> = points.collect();
        if points.iter().any(|point| point.1 > 0.0) {
            self.lines.push((name.into(), points));
        }
        self
    }

    pub fn notes(self, notes: impl Iterator<Item = (String, Point)>) -> Self {
        Self { notes: notes.collect(), ..self }
    }

    /// None if it has no line.
    pub fn svg(&self) -> Result<Option<String>> {
        let points = self.lines.iter().flat_map(|(_, points)| points).copied();
        let Some((right, top)) = points.reduce(|a, b| (a.0.max(b.0), a.1.max(b.1))) else { return Ok(None) };
        let mut svg = String::new();
        self.draw(&SVGBackend::with_string(&mut svg, SIZE).into_drawing_area(), (right * 1.05, top * 1.25))?;
        Ok(Some(svg))
    }

    fn draw(&self, area: &DrawingArea<SVGBackend, plotters::coord::Shift>, (right, top): Point) -> Result<()> {
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(area)
            .caption(&self.title, (FONT, 20))
            .margin(14)
            .x_label_area_size(42)
            .y_label_area_size(62)
            .build_cartesian_2d(0.0..right, 0.0..top)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(self.x.0).x_label_formatter(&self.x.1).x_labels(8).y_desc(self.y).y_label_formatter(&plain);
        mesh.max_light_lines(0).bold_line_style(BLACK.mix(0.1)).label_style((FONT, 15)).draw()?;
        let dot = if self.notes.is_empty() { 0 } else { 3 };
        for ((name, points), colour) in self.lines.iter().zip(COLOURS.iter().cycle()) {
            let style = colour.filled().stroke_width(2);
            let line = chart.draw_series(LineSeries::new(points.iter().copied(), style).point_size(dot))?;
            line.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        let note =
            |(text, at): &(String, Point)| EmptyElement::at(*at) + Text::new(text.clone(), (-20, -16), (FONT, 14));
        chart.draw_series(self.notes.iter().map(note))?;
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font((FONT, 15))
            .background_style(WHITE.mix(0.8))
            .draw()?;
        Ok(area.present()?)
    }
}

/// Without the noise of binary fractions.
pub fn plain(value: &f64) -> String {
    ((value * 1e4).round() / 1e4).to_string()
}
