//! Puts rectangles side by side, in about the shape of a screen.

use crate::model::overview::Point;

const ASPECT: f64 = 1.5;

/// Fills columns in order, each to at least `min_height`. Returns the corners, and the size of the whole.
pub fn pack(sizes: &[Point], gap: i32, min_height: i32) -> (Vec<Point>, Point) {
    let area: f64 = sizes.iter().map(|[width, height]| f64::from(width + gap) * f64::from(height + gap)).sum();
    let limit = sizes.iter().map(|[_, height]| *height).fold(min_height.max((area / ASPECT).sqrt() as i32), i32::max);
    let ([mut x, mut y], mut whole) = ([0, 0], [0, 0]);
    let place = |&[width, height]: &Point| {
        // One that is half in still belongs to this column.
        if y > 0 && y + height / 2 > limit {
            [x, y] = [whole[0] + gap, 0];
        }
        let corner = [x, y];
        whole = [whole[0].max(x + width), whole[1].max(y + height)];
        y += height + gap;
        corner
    };
    (sizes.iter().map(place).collect(), whole)
}
