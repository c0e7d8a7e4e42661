//! The histograms of waiting time.

use prometheus::proto::{Bucket, Histogram, Metric, MetricFamily, MetricType};
use tokenweir::{Priority, WaitEnd, WaitTimes, Waits};

use super::render::labels;

pub fn family(waits: &Waits) -> MetricFamily {
    let series = Priority::ALL.into_iter().flat_map(|priority| {
        WaitEnd::ALL.map(|end| {
            let labels = labels([("outcome", end.as_str()), ("priority", priority.as_str())]);
            let mut metric = Metric::from_label(labels);
            metric.set_histogram(histogram(waits.of(priority, end)));
            metric
        })
    });
    let mut family = MetricFamily::default();
    family.set_name("tokenweir_wait_seconds".to_owned());
    family.set_help("How long the requests that queued for room waited.".to_owned());
    family.set_field_type(MetricType::HISTOGRAM);
    family.set_metric(series.collect());
    family
}

fn histogram(times: &WaitTimes) -> Histogram {
    let buckets = WaitTimes::BOUNDS.iter().zip(times.within).map(|(bound, within)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound.as_secs_f64());
        bucket.set_cumulative_count(within);
        bucket
    });
    let mut histogram = Histogram::default();
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(times.count);
    histogram.set_sample_sum(times.total.as_secs_f64());
    histogram
}
