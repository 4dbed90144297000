//! The apps that come with Onequeue. They have no ERB, so they need no Ruby.

macro_rules! files {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../../../apps/", $path))),)*] };
}

pub(crate) const APPS: [&str; 2] = ["desktop", "jupyterlab"];

const FILES: &[(&str, &str)] = files![
    "desktop/form.yml",
    "desktop/icon.svg",
    "desktop/manifest.yml",
    "desktop/submit.yml",
    "desktop/template/script.sh",
    "jupyterlab/form.yml",
    "jupyterlab/icon.svg",
    "jupyterlab/manifest.yml",
    "jupyterlab/template/after.sh",
    "jupyterlab/template/before.sh",
    "jupyterlab/template/script.sh",
];

/// Returns an app's files: each one's path within the app, and its text.
pub(crate) fn files(app: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let within = move |path: &'static str| path.strip_prefix(app)?.strip_prefix('/');
    FILES.iter().filter_map(move |(path, text)| Some((within(path)?, *text)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_file_of_the_bundled_apps_is_in_the_binary() {
        let all = walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../apps"));
        let on_disk = all.into_iter().flatten().filter(|entry| entry.file_type().is_file()).count();
        assert_eq!(super::APPS.map(|app| super::files(app).count()).iter().sum::<usize>(), on_disk);
    }
}
