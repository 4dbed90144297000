use super::*;
use crate::Cluster;

const FORM: &str = r#"
cluster: [old_one, "new*"]
form: [version, size, cores, gpus, gpu_type, advanced, note, partition, modules]
attributes:
  cluster:
    options:
      - [Old, old_one, data-max-cores: 4, data-help-cores: Up to 4, data-set-partition: slow]
      - [New, new, data-max-cores: 16, data-label-cores: <b>Cores</b>, data-set-partition: fast]
      - [Gone, gone]
  version:
    widget: select
    options:
      - "3.10"
      - ["3.12", data-option-for-cluster-old-one: false]
      - ["2.7", data-exclusive-option-for-cluster-o: true, data-alias-o: old_one]
  size:
    widget: select
    options:
      - [Small, small, data-hide-gpus: true, data-set-gpus: 0, data-hide-gpu-type: true]
      - [GPU, gpu, data-set-gpus: 1, data-max-gpus: 2, data-max-gpus-for-cluster-new: 8]
  cores: {widget: number_field, value: 2, min: 1}
  gpus: {widget: number_field, value: 0}
  advanced: {widget: check_box, html_options: {data: {hide-note-when-un-checked: true}}}
  partition: {widget: hidden_field}
  modules: python
"#;

fn form_of(text: &str, offers: &[Offer]) -> Form {
    let cluster = |id: &str| Cluster { id: id.into(), title: id.into(), ..Cluster::default() };
    let context =
        AppContext { clusters: vec![cluster("new"), cluster("old_one")], ..AppContext::default() };
    let keys = onequeue_config::read_yaml("form.yml", text).unwrap();
    let in_scripts = ["note".into()].into();
    let in_yaml = ["comment".into()].into();
    Form::new(&Definition { keys, in_scripts, in_yaml, ..Definition::default() }, &context, offers)
        .unwrap()
}

fn values(pairs: &str) -> Values {
    let pairs = pairs.split('&').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn field_state<'a>(form: &Form, state: &'a State, name: &str) -> &'a FieldState {
    &state.field_states[form.fields.iter().position(|field| field.name == name).unwrap()]
}

fn clusters(form: &Form, given: &str) -> String {
    match form.validate(&values(given)) {
        Ok(found) => {
            found.per_cluster.iter().map(|variant| &*variant.cluster).collect::<Vec<_>>().join(",")
        }
        Err(problem) => [vec![problem.message], problem.details].concat().join(" / "),
    }
}

#[test]
fn any_is_the_default_and_has_what_some_cluster_has() {
    let form = form_of(FORM, &[]);
    let choices: Vec<_> = form.fields[0].choices.iter().map(|choice| &*choice.value).collect();
    assert_eq!(choices, ["any", "old_one", "new"]);
    let state = form.opened(&Values::new());
    assert_eq!((&*state.values["cluster"], state.clusters.len()), ("any", 2));
    assert_eq!(field_state(&form, &state, "version").offered, [true; 3]);
    assert_eq!(
        (field_state(&form, &state, "cores").max, &field_state(&form, &state, "cores").help),
        (Some(16.0), &None)
    );
    let hidden = ["gpus", "gpu_type", "note", "cores"]
        .map(|name| field_state(&form, &state, name).is_hidden);
    assert_eq!(hidden, [true, true, true, false]);
}

#[test]
fn change_of_cluster_cascades_through_choices_limits_and_texts() {
    let form = form_of(FORM, &[]);
    let state = form.changed(&values("cluster=old_one&version=3.12&cores=9"), "cluster", "new");
    let now = ["version", "cores", "partition"].map(|name| &*state.values[name]);
    assert_eq!(now, ["3.10", "4", "slow"]);
    assert_eq!(field_state(&form, &state, "version").offered, [true, false, true]);
    assert_eq!(field_state(&form, &state, "cores").help.as_deref(), Some("Up to 4"));
    let state = form.changed(&values("cluster=new&cores=4"), "cluster", "old_one");
    assert_eq!(state.values["cores"], "16");
    assert_eq!(field_state(&form, &state, "cores").label.as_deref(), Some("<b>Cores</b>"));
    let state = form.changed(&values("cluster=new&size=gpu&advanced=1"), "size", "small");
    assert_eq!((&*state.values["gpus"], field_state(&form, &state, "gpus").max), ("1", Some(8.0)));
    assert!(
        !field_state(&form, &state, "gpus").is_hidden
            && !field_state(&form, &state, "note").is_hidden
    );
}

#[test]
fn choice_or_limit_that_only_some_clusters_have_narrows_the_route() {
    let form = form_of(FORM, &[]);
    let routes = ["", "version=3.12", "version=2.7", "cores=5", "size=gpu&gpus=3"];
    assert_eq!(
        routes.map(|given| clusters(&form, given)),
        ["old_one,new", "new", "old_one", "new", "new"]
    );
    let per_cluster = form.validate(&values("partition=mine&modules=x")).unwrap().per_cluster;
    let set: Vec<_> = per_cluster
        .iter()
        .map(|variant| [&*variant.values["partition"], &*variant.values["modules"]])
        .collect();
    assert_eq!(set, [["slow", "python"], ["fast", "python"]]);
}

#[test]
fn value_that_breaks_a_rule_or_would_break_a_script_is_refused() {
    let form = form_of(FORM, &[]);
    for (given, words) in [
        ("cluster=old_one&cores=5", "cores: '5' is more than 4"),
        ("cluster=old_one&version=3.12", "is not one of 3.10, 2.7"),
        ("cluster=gone", "is not one of"),
        ("version=2.7&cores=8", "old_one: cores: '8' is more than 4"),
        ("cores=1.5", "is not a whole number"),
        ("cores=NaN", "is not a number"),
        ("advanced=maybe", "is neither 1 nor 0"),
        ("note=$(id)", "would paste"),
        ("note=x\nscript: y", "line break"),
    ] {
        let result = clusters(&form, given);
        assert!(result.contains(words), "{given}: {result}");
    }
    assert_eq!(clusters(&form, "note=$HOME/my notes --x=1&advanced=yes"), "old_one,new");
}

#[test]
fn field_that_a_cluster_hides_rules_it_out_once_it_is_used() {
    let text = "cluster: '*'\nform: [cluster, gpus]\nattributes:\n  gpus: {widget: number_field, value: 0}\n  \
                cluster: {options: [[new], [old_one, data-hide-gpus: true, data-set-gpus: 0]]}";
    let form = form_of(text, &[]);
    assert_eq!(["gpus=0", "gpus=1"].map(|given| clusters(&form, given)), ["new,old_one", "new"]);
}

#[test]
fn accounts_and_queues_follow_the_cluster_and_each_other() {
    let account = |name: &str| Association { account: name.into(), ..Association::default() };
    let queue = |name: &str, allowed: &[&str]| Queue {
        name: name.into(),
        allowed: allowed.iter().map(|account| (*account).to_owned()).collect(),
        denied: Vec::new(),
    };
    let offers = [
        Offer {
            cluster: "new".into(),
            associations: vec![account("lab_a"), account("lab_b")],
            queues: vec![queue("batch", &[]), queue("own", &["lab_b"])],
        },
        Offer {
            cluster: "old_one".into(),
            associations: vec![account("lab_a")],
            queues: vec![queue("batch", &[])],
        },
    ];
    let form = form_of("cluster: '*'\nform: [auto_accounts, auto_queues]", &offers);
    assert_eq!(clusters(&form, "auto_accounts=lab_a&auto_queues=batch"), "new,old_one");
    assert_eq!(clusters(&form, "auto_accounts=lab_b&auto_queues=own"), "new");
    assert!(clusters(&form, "auto_accounts=lab_a&auto_queues=own").contains("is not one of batch"));
}

#[test]
fn only_a_field_that_is_pasted_is_held_to_what_may_be() {
    let form = form_of("cluster: new\nform: [note, comment, other]", &[]);
    for given in ["comment=[x]", "comment= *a", "comment=x, -M, new"] {
        assert!(clusters(&form, given).contains("would paste"), "{given}");
    }
    assert_eq!(clusters(&form, "comment=a,b@c&note=[x]&other=Study (2024)"), "new");
    let form =
        form_of("cluster: new\nform: [comment]\nattributes: {comment: {widget: text_area}}", &[]);
    assert!(clusters(&form, "comment=x\n  - --partition=other").contains("would paste"));
    assert_eq!(clusters(&form, "comment=two\nlines"), "new");
}

#[test]
fn untouched_field_gets_its_clusters_value_and_steps_count_from_the_limit_in_force() {
    let text = "cluster: '*'\nform: [cluster, module, cores]\nattributes:\n  module: {value: none}\n  \
        cores: {widget: number_field, value: 1, min: 1, step: 4}\n  \
        cluster: {options: [[new, data-set-module: b, data-min-cores: 4], [old_one, data-set-module: a]]}";
    let form = form_of(text, &[]);
    let modules = |given| -> Vec<_> {
        let per_cluster = form.validate(&values(given)).unwrap().per_cluster;
        per_cluster.iter().map(|variant| variant.values["module"].clone()).collect()
    };
    assert_eq!(
        [modules("cluster=any&module=none"), modules("module=mine")],
        [["b", "a"], ["mine"; 2]]
    );
    assert_eq!(modules("cluster=new&module=none"), ["none"]);
    assert_eq!(["cores=8", "cores=5"].map(|given| clusters(&form, given)), ["new", "old_one"]);
}
