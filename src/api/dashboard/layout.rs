//! Lays out a graph in layers. A large one is cut into small pieces, by namespace: as one drawing it
//! would be a strip that nobody can read, and the time for it would have no bound.

use std::{
    collections::BTreeMap,
    panic::catch_unwind,
    sync::Arc,
    time::{Duration, Instant},
};

use dagre::{EdgeLabel, LayoutOptions, NodeLabel, RankDir, graph::GraphOptions};
use petgraph::unionfind::UnionFind;
use quick_cache::{Weighter, sync::Cache};

use super::pack::pack;
use crate::model::overview::{Frame, Graph, Layout, Point};

const NODE: Point = [196, 52];
const GAP: i32 = 20;
/// The most nodes in a piece, and in a graph that has no frames.
const MAX_PIECE: usize = 48;
const MAX_ROUTED_EDGES: usize = 3 * MAX_PIECE;
const FRAME_PADDING: i32 = 32;
/// Leaves room for a name that can be read from afar.
const FRAME_GAP: i32 = 140;
/// The pieces that are left after this are put in rows; the next request goes on with them.
const PATIENCE: Duration = Duration::from_secs(3);
const CACHED_POINTS: u64 = 1 << 20;

/// A number of nodes, and the edges between them.
type Shape = (usize, Vec<[usize; 2]>);

struct Drawing {
    size: Point,
    nodes: Vec<Point>,
    edges: Vec<Vec<Point>>,
}

#[derive(Clone)]
struct ByPoints;

impl Weighter<Shape, Arc<Drawing>> for ByPoints {
    fn weight(&self, _: &Shape, drawing: &Arc<Drawing>) -> u64 {
        (16 + drawing.nodes.len() + drawing.edges.iter().map(|points| 5 + points.len()).sum::<usize>()) as u64
    }
}

/// Remembers drawings by their shape, which holds no name and does not change with a state.
pub struct Layouter(Cache<Shape, Arc<Drawing>, ByPoints>);

/// Positions in the graph's nodes and edges.
#[derive(Default)]
struct Piece {
    nodes: Vec<usize>,
    edges: Vec<usize>,
}

impl Layouter {
    pub fn new() -> Self {
        Self(Cache::with_weighter(1024, CACHED_POINTS, ByPoints))
    }

    /// Blocks.
    pub fn lay_out(&self, graph: &Graph) -> Layout {
        let deadline = Instant::now() + PATIENCE;
        let index: BTreeMap<&String, usize> = graph.nodes.iter().map(|node| &node.id).zip(0..).collect();
        let ends: Vec<[usize; 2]> = graph.edges.iter().map(|edge| [index[&edge.from], index[&edge.to]]).collect();
        let is_framed = graph.nodes.len() > MAX_PIECE;
        let (padding, min_height) = if is_framed { (FRAME_PADDING, 300) } else { (0, 900) };

        let mut groups = Vec::new();
        for (namespace, pieces) in cut(graph, &ends, is_framed) {
            let drawings: Vec<_> = pieces.iter().map(|piece| self.drawing(piece.shape(&ends), deadline)).collect();
            let sizes: Vec<Point> = drawings.iter().map(|drawing| drawing.size).collect();
            let (corners, size) = pack(&sizes, if is_framed { GAP } else { 2 * GAP }, min_height);
            groups.push((namespace, size.map(|length| length + 2 * padding), pieces, drawings, corners));
        }
        let (origins, size) = pack(&groups.iter().map(|(_, size, ..)| *size).collect::<Vec<_>>(), FRAME_GAP, 0);
        let (nodes, edges) = (vec![[0, 0]; graph.nodes.len()], vec![Vec::new(); ends.len()]);
        let mut layout = Layout { size, node_size: NODE, nodes, edges, frames: Vec::new() };
        for ((namespace, size, pieces, drawings, corners), at) in groups.into_iter().zip(origins) {
            layout.frames.extend(is_framed.then(|| Frame { namespace: namespace.to_owned(), at, size }));
            for ((piece, drawing), corner) in pieces.iter().zip(drawings).zip(corners) {
                let moved = |point: &Point| [0, 1].map(|axis| at[axis] + padding + corner[axis] + point[axis]);
                for (node, point) in piece.nodes.iter().zip(&drawing.nodes) {
                    layout.nodes[*node] = moved(point);
                }
                for (edge, points) in piece.edges.iter().zip(&drawing.edges) {
                    layout.edges[*edge] = points.iter().map(moved).collect();
                }
            }
        }
        layout
    }

    fn drawing(&self, shape: Shape, deadline: Instant) -> Arc<Drawing> {
        if let Some(known) = self.0.get(&shape) {
            return known;
        }
        if Instant::now() > deadline {
            return Arc::new(in_rows(shape.0));
        }
        let drawing = Arc::new(catch_unwind(|| in_layers(&shape)).ok().flatten().unwrap_or_else(|| in_rows(shape.0)));
        self.0.insert(shape, drawing.clone());
        drawing
    }
}

impl Piece {
    fn shape(&self, ends: &[[usize; 2]]) -> Shape {
        let local = |node| self.nodes.binary_search(&node).unwrap_or_default();
        (self.nodes.len(), self.edges.iter().map(|edge| ends[*edge].map(local)).collect())
    }
}

/// The pieces of each frame: first those with a node that feeds very many, and then the largest.
fn cut<'a>(graph: &'a Graph, ends: &[[usize; 2]], is_framed: bool) -> BTreeMap<&'a str, Vec<Piece>> {
    let mut frames: Vec<&str> = graph.nodes.iter().map(|node| if is_framed { &*node.namespace } else { "" }).collect();
    // A repository goes with the first Bundle that includes it.
    for &[from, to] in ends {
        if frames[from].is_empty() {
            frames[from] = frames[to];
        }
    }
    // Sources are joined first, and then what says most about order.
    let mut by_weight: Vec<usize> = (0..ends.len()).collect();
    by_weight.sort_by_key(|&edge| (!graph.nodes[ends[edge][0]].namespace.is_empty(), graph.edges[edge].kind));
    // If only the first few of a set's many members were tied to it, it would seem to have no others.
    let mut fans = vec![0; frames.len()];
    for &[from, _] in ends {
        fans[from] += 1;
    }
    let is_hub = |node: usize| is_framed && fans[node] > MAX_PIECE;
    by_weight.retain(|&edge| !is_hub(ends[edge][0]));
    let (mut sets, mut sizes) = (UnionFind::<usize>::new(frames.len()), vec![1; frames.len()]);
    for &edge in &by_weight {
        let [from, to] = ends[edge].map(|node| sets.find_mut(node));
        let size = sizes[from] + sizes[to];
        if frames[from] == frames[to] && size <= MAX_PIECE && sets.union(from, to) {
            sizes[sets.find_mut(from)] = size;
        }
    }
    let labels = sets.into_labeling();
    let mut pieces = BTreeMap::<usize, Piece>::new();
    for (node, label) in labels.iter().enumerate() {
        pieces.entry(*label).or_default().nodes.push(node);
    }
    for edge in by_weight {
        let [from, to] = ends[edge];
        let piece = pieces.entry(labels[from]).or_default();
        if from != to && labels[from] == labels[to] && piece.edges.len() < MAX_ROUTED_EDGES {
            piece.edges.push(edge);
        }
    }
    let mut pieces: Vec<(usize, Piece)> = pieces.into_iter().collect();
    pieces
        .sort_by_key(|(_, piece)| std::cmp::Reverse((piece.nodes.iter().any(|node| is_hub(*node)), piece.nodes.len())));
    let mut grouped = BTreeMap::<&str, Vec<Piece>>::new();
    for (label, piece) in pieces {
        grouped.entry(frames[label]).or_default().push(piece);
    }
    grouped
}

fn in_rows(count: usize) -> Drawing {
    let (nodes, size) = pack(&vec![NODE; count], GAP, 0);
    Drawing { size, nodes, edges: Vec::new() }
}

fn in_layers((count, edges): &Shape) -> Option<Drawing> {
    let [width, height] = NODE.map(f64::from);
    // Without `multigraph`, an edge that is reversed to break a cycle would replace its opposite.
    let mut graph =
        dagre::graph::Graph::with_options(GraphOptions { directed: true, multigraph: true, compound: true });
    for node in 0..*count {
        graph.set_node(node.to_string(), Some(NodeLabel { width, height, ..NodeLabel::default() }));
    }
    for [from, to] in edges {
        graph.set_edge(from.to_string(), to.to_string(), Some(EdgeLabel::default()), None);
    }
    let (rankdir, nodesep) = (RankDir::LR, f64::from(GAP));
    let options = LayoutOptions { rankdir, nodesep, edgesep: 10.0, ranksep: 56.0, ..LayoutOptions::default() };
    dagre::layout(&mut graph, Some(options));

    let corner = |node: usize| {
        let placed = graph.node(&node.to_string())?;
        Some([(placed.x? - width / 2.0) as i32, (placed.y? - height / 2.0) as i32])
    };
    let route = |[from, to]: &[usize; 2]| {
        let points = &graph.edge(&from.to_string(), &to.to_string(), None)?.points;
        let between = points.get(1..points.len().checked_sub(1)?)?;
        Some(between.iter().map(|point| [point.x as i32, point.y as i32]).collect::<Vec<_>>())
    };
    let mut nodes = (0..*count).map(corner).collect::<Option<Vec<_>>>()?;
    let mut edges = edges.iter().map(route).collect::<Option<Vec<_>>>()?;
    let least = [0, 1].map(|axis| nodes.iter().chain(edges.iter().flatten()).map(|point| point[axis]).min());
    let least = [least[0]?, least[1]?];
    for point in nodes.iter_mut().chain(edges.iter_mut().flatten()) {
        *point = [point[0] - least[0], point[1] - least[1]];
    }
    let size = [0, 1].map(|axis| {
        let far_sides = nodes.iter().map(|corner| corner[axis] + NODE[axis]);
        far_sides.chain(edges.iter().flatten().map(|point| point[axis])).max().unwrap_or_default()
    });
    Some(Drawing { size, nodes, edges })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn laid_out(count: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> Layout {
        let nodes = (0..count).map(|node| {
            json!({"id": node.to_string(), "kind": "Consumer", "namespace": "a", "name": "", "state": "Ready", "reason": "", "message": ""})
        });
        let edges =
            edges.into_iter().map(|(a, b)| json!({"from": a.to_string(), "to": b.to_string(), "kind": "dependsOn"}));
        let graph =
            json!({"nodes": Vec::from_iter(nodes), "edges": Vec::from_iter(edges), "namespaces": [], "cursor": ""});
        let layout = Layouter::new().lay_out(&serde_json::from_value(graph).unwrap());
        for (index, a) in layout.nodes.iter().enumerate() {
            assert!([0, 1].iter().all(|&axis| a[axis] >= 0 && a[axis] + NODE[axis] <= layout.size[axis]));
            let overlaps = |b: &Point| (a[0] - b[0]).abs() < NODE[0] && (a[1] - b[1]).abs() < NODE[1];
            assert!(!layout.nodes[..index].iter().any(overlaps), "node {index} lies on another");
        }
        layout
    }

    #[test]
    fn changes_travel_to_the_right_and_a_cycle_has_a_route_each_way() {
        let layout = laid_out(5, [(0, 1), (0, 2), (1, 2), (2, 3), (3, 2), (4, 4)]);
        assert!(layout.nodes[0][0] < layout.nodes[1][0] && layout.nodes[1][0] < layout.nodes[2][0]);
        assert!(!layout.edges[3].is_empty() && !layout.edges[4].is_empty() && layout.edges[3] != layout.edges[4]);
        assert!(laid_out(0, []).nodes.is_empty());
    }

    #[test]
    fn a_wide_fan_is_no_strip_and_a_long_ring_is_drawn() {
        let [width, height] = laid_out(1000, (1..1000).map(|node| (0, node))).size;
        assert!(height < 2 * width && width < 3 * height, "{width} by {height}");
        laid_out(1000, (0..1000).map(|node| (node, (node + 1) % 1000)));
    }
}
